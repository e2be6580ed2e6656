#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <cstring>
#include <vector>

// Adds --names, since Catch2 2 and 3 spell that listing differently.
int main(int argc, char** argv) {
  Catch::Session session;
  if (argc != 2 || std::strcmp(argv[1], "--names") != 0) return session.run(argc, argv);
#ifdef CATCH_CONFIG_RUNNER
  const std::vector<const char*> words{argv[0], "--list-test-names-only"};
#else
  const std::vector<const char*> words{argv[0], "--list-tests", "--verbosity", "quiet"};
#endif
  session.run(static_cast<int>(words.size()), words.data());
  return 0;
}
