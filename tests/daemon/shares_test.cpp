#include "daemon/launch/shares.h"

#include "tests/support/catch.h"

namespace trainerd {
namespace {

launch::RankResources rank_on(char host, unsigned long cores, unsigned long launcher_cores = 0) {
  launch::RankResources rank;
  rank.host[0] = host;
  rank.cores = cores;
  rank.launcher_cores = launcher_cores;
  rank.host_free_bytes = 1000;
  return rank;
}

}  // namespace

TEST_CASE("ranks on one host divide the cores that they share") {
  const std::vector ranks{rank_on('a', 0xFF), rank_on('b', 0xFF), rank_on('a', 0xFF),
                          rank_on('a', 0xFF)};
  CHECK(launch::core_share(ranks, 0).threads() == 2);
  CHECK(launch::core_share(ranks, 1).threads() == 8);
  CHECK(launch::core_share(std::vector(8, rank_on('a', 0b11)), 7).threads() == 1);
}

TEST_CASE("cores that the default binding leaves idle are used") {
  const std::vector ranks{rank_on('a', 0b01, 0xFF), rank_on('a', 0b10, 0xFF)};
  CHECK(launch::core_share(ranks, 0).cores == launch::CoreSet(0x0F));
  CHECK(launch::core_share(ranks, 1).cores == launch::CoreSet(0xF0));
  CHECK(launch::core_share(ranks, 1).threads() == 4);
}

TEST_CASE("a binding that the user chose stands and its idle cores are counted") {
  std::vector ranks{rank_on('a', 0b01, 0xFF), rank_on('a', 0b10, 0xFF)};
  ranks[0].has_chosen_binding = true;
  CHECK(launch::core_share(ranks, 1).cores == launch::CoreSet(0b10));
  CHECK(launch::core_share(ranks, 1).idle_cores == 6);
}

TEST_CASE("a quota is divided among the ranks of its group") {
  std::vector ranks(3, rank_on('a', 0xFFFFFF));
  ranks[0].core_quota = ranks[1].core_quota = {4.5, 1};
  ranks[2].core_quota = {3, 2};
  CHECK(launch::core_share(ranks, 0).threads() == 2);
  CHECK(launch::core_share(ranks, 2).threads() == 3);
}

TEST_CASE("the tightest memory counts all the ranks that share it") {
  std::vector ranks{rank_on('a', 1), rank_on('b', 1), rank_on('b', 1)};
  CHECK(launch::tightest_memory(ranks).where == "free on b");
  CHECK(launch::tightest_memory(ranks).holds(500));
  CHECK(!launch::tightest_memory(ranks).holds(500, 2));
  ranks[0].memory_quota = {400, 1};
  CHECK_SAYS(launch::tightest_memory(ranks).where, "cgroup's limit on a");
  CHECK(!launch::tightest_memory(ranks).holds(401));
}

}  // namespace trainerd
