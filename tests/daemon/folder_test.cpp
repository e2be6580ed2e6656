#include <fcntl.h>

#include "daemon/store/job_mark.h"
#include "daemon/store/train_folder.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {

TEST_CASE("a chief that is superseded in the middle of a write publishes nothing") {
  const Scratch scratch;
  store::TrainFolder old(scratch.path());
  store::TrainFolder heir(scratch.path());
  old.claim({.job = 7, .number = 1}, false);
  const auto write_and_freeze = [&](const Path& draft) {
    write_atomically(draft, "stale");
    heir.claim({.job = 7, .number = 3}, true);
    heir.publish_text(heir.checkpoint(5), "new");
  };
  CHECK_SAYS(message_of<Failure>([&] { old.publish(old.checkpoint(5), write_and_freeze); }),
             "has taken over");
  CHECK_SAYS(message_of<Failure>([&] { old.write_flags(""); }), "has taken over");
  CHECK_SAYS(
      message_of([&] { store::TrainFolder(scratch.path()).claim({.job = 7, .number = 2}, true); }),
      "has taken over");
  old.release();
  CHECK(contents(heir.checkpoint(5)) == "new");
  heir.write_flags("");

  heir.release();
  CHECK(entries_of(scratch.path() / "checkpoints") == std::vector{heir.checkpoint(5)});
  CHECK_THROWS_AS(store::TrainFolder(scratch.path()).claim({.job = 7, .number = 4}, true),
                  BadInput);
}

TEST_CASE("the first offer of a generation wins until another job takes the folder") {
  const Scratch scratch;
  const std::shared_ptr<Arbiter> arbiter = store::make_folder_arbiter(scratch.path());
  arbiter->mark(7);
  CHECK((arbiter->has_mark(7) && !arbiter->has_mark(8)));
  CHECK(arbiter->offer(7, 2, "a") == "a");
  CHECK(arbiter->offer(7, 2, "b") == "a");
  CHECK(arbiter->offer(7, 3, "b") == "b");
  store::TrainFolder(scratch.path()).claim({.job = 8}, false);
  CHECK(!arbiter->offer(7, 4, "c"));
}

TEST_CASE("another host's lock counts by its pulse whether or not the mount shares locks") {
  const Scratch scratch;
  // A real owner writes in place too, because an empty file means that the lock was released.
  const auto pulse = [&](int count) {
    const std::string text = fmt::format("process 1 on far-away\njob 7\n{}\n", count);
    File::for_updating(scratch.path() / ".lock").write_at(0, std::as_bytes(std::span(text)));
  };
  pulse(1);
  std::future<std::string> second = std::async(std::launch::async, [&] {
    return message_of([&] { store::TrainFolder(scratch.path()).claim({.job = 8}, false); });
  });
  for (int count = 2; second.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready;)
    pulse(count++);
  CHECK_SAYS(second.get(), "in use by process 1 on far-away");

  store::TrainFolder third(scratch.path());
  third.claim({.job = 9}, false);
  CHECK_SAYS(contents(scratch.path() / ".lock"), "job 9");
}

TEST_CASE("a lock that a server keeps for a dead host blocks nobody") {
  const Scratch scratch;
  const File stuck =
      File::for_updating(scratch.write(".lock", "process 1 on far-away\njob 7\n1\n"));
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  REQUIRE(fcntl(stuck.descriptor(), F_OFD_SETLK, &whole_file) == 0);
  store::TrainFolder folder(scratch.path());
  folder.claim({.job = 8}, false);
  CHECK_SAYS(message_of([&] { store::TrainFolder(scratch.path()).claim({.job = 9}, false); }),
             "in use by");
}

}  // namespace trainerd
