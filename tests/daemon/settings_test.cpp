// These cases hold the rules of docs/settings.md against the whole table of flags.

#include "base/text.h"
#include "daemon/config/assignments.h"
#include "daemon/config/command_line.h"
#include "daemon/config/dialects/foreign_flags.h"
#include "daemon/config/remote_job.h"
#include "daemon/config/resume.h"
#include "tests/samples_folder.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

using Arguments = std::vector<std::string>;
using config::Flag;
using config::Settings;

Settings parsed(const Arguments& words) { return config::parse_command_line(words).given; }

std::string setting(std::string_view flag, std::string_view value) {
  return fmt::format("--{}={}", flag, value);
}

// Returns two values that the flag takes, in their canonical form.
std::pair<std::string, std::string> two_values_of(const Flag& flag) {
  using Kind = Flag::Type::Kind;
  if (flag.type.kind == Kind::boolean) return {"false", "true"};
  if (flag.type.kind == Kind::path) return {"/one", "/two"};
  if (flag.type.kind == Kind::text || flag.type.kind == Kind::list) return {"mlp", "lenet"};
  if (flag.type.kind == Kind::choice) {
    const Arguments choices = split(flag.type.choices, ',');
    return {choices.front(), choices.back()};
  }
  const double most = std::min(flag.type.most, 64.0);
  return {config::canonical_value(flag, fmt::format("{}", most / 2)),
          config::canonical_value(flag, fmt::format("{}", most))};
}

// These are the training flags that `--help` lists, but for those that only name more flags.
std::vector<Flag> listed_flags() {
  std::vector<Flag> flags;
  for (const config::FlagGroup& group : config::flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (*group.title != '\0' && is_for_training(flag) &&
          !is_among(flag.name, {"flagfile", "recipe"}))
        flags.push_back(flag);
    }
  }
  return flags;
}

Arguments spellings_of(const Flag& flag, const std::string& value) {
  Arguments words{setting(flag.name, value), fmt::format("-{}={}", flag.name, value)};
  if (flag.alias != nullptr) words.push_back(setting(flag.alias, value));
  if (flag.type.kind == Flag::Type::Kind::boolean)
    words.push_back(fmt::format("--{}{}", value == "true" ? "" : "no", flag.name));
  return words;
}

}  // namespace

TEST_CASE("the last value of every flag wins in any spelling and across flag files") {
  const Scratch scratch;
  const auto in_file = [&](const char* name, const std::string& word) {
    return setting("flagfile", scratch.write(name, word).native());
  };
  for (const Flag& flag : listed_flags()) {
    if (flag.type.kind == Flag::Type::Kind::list) continue;
    const auto [one, other] = two_values_of(flag);
    for (const auto& [first, last] : {std::pair(one, other), std::pair(other, one)}) {
      for (const std::string& earlier : spellings_of(flag, first)) {
        for (const std::string& later : spellings_of(flag, last)) {
          INFO(earlier << " " << later);
          CHECK(parsed({earlier, later}).text(flag.name) == last);
          CHECK(parsed({in_file("a", earlier), later}).text(flag.name) == last);
          CHECK(parsed({earlier, in_file("b", later)}).text(flag.name) == last);
        }
      }
    }
  }
}

TEST_CASE("the last flag wins between every other tool's spelling and our own") {
  const std::string paddle = setting("config", TRAINERD_SAMPLES "/paddle-config.txt");
  const auto is_among_flags = [](std::span<const Flag> flags, std::string_view name) {
    return std::ranges::any_of(flags, [&](const Flag& flag) { return flag.name == name; });
  };
  for (const auto& [foreign, own] : config::foreign_spellings()) {
    INFO(foreign);
    Arguments job{"--model=mlp"};
    if (is_among_flags(config::paddle_flags(), foreign))
      job = {paddle, "--nolocal", "--init_model_path=/pass"};
    const auto with = [&](const Arguments& words) {
      Arguments all = job;
      all.insert(all.end(), words.begin(), words.end());
      return parsed(all);
    };
    const std::string theirs = setting(foreign, two_values_of(*config::find_flag(foreign)).second);
    const std::string value = two_values_of(*config::find_flag(own)).first;
    const std::string meant = with({theirs}).text(own);
    REQUIRE(meant != value);
    CHECK(with({setting(own, value), theirs}).text(own) == meant);
    CHECK(with({theirs, setting(own, value)}).text(own) == value);
    CHECK(with({theirs, setting(own, "")}).text(own) != meant);
  }
  CHECK(parsed({"--precision=fp16", "--nouse_fp16"}).text("precision") == "auto");
  CHECK(parsed({"--precision=bf16", "--nouse_fp16"}).text("precision") == "bf16");
}

TEST_CASE("the last of two flags that exclude each other wins") {
  constexpr const char* kPiecewise = "--piecewise_learning_rate_schedule=1;2;3";
  for (const auto& [one, other] : {std::pair("--init_learning_rate=1", kPiecewise),
                                   {"--learning_rate=1", kPiecewise},
                                   {"--cosine_decay", kPiecewise},
                                   {"--num_epochs_per_decay=1", kPiecewise},
                                   {"--num_epochs_per_decay=1", "--cosine_decay"}}) {
    CHECK(parsed({"--model=mlp", one, other}).encode() == parsed({"--model=mlp", other}).encode());
    CHECK(parsed({"--model=mlp", other, one}).encode() == parsed({"--model=mlp", one}).encode());
  }
  const Scratch scratch;
  for (const auto& [one, other] : {std::pair("--num_epochs=1", "--num_batches=2"),
                                   {"--num_batches=2", "--num_epochs=1"},
                                   {"--hosts=a", "--hostfile=/b"}}) {
    const std::string file = setting("flagfile", scratch.write("rival", one).string());
    CHECK(parsed({"--model=mlp", file, other}).encode() == parsed({"--model=mlp", other}).encode());
    CHECK(parsed({"--model=mlp", other, file}).encode() == parsed({"--model=mlp", one}).encode());
    CHECK(parsed({"--model=mlp", one, other}).encode() != parsed({"--model=mlp", other}).encode());
  }
  CHECK(parsed({kPiecewise, "--nocosine_decay"}).has("piecewise_learning_rate_schedule"));
  CHECK(parsed({"--num_epochs=1", "--num_batches="}).has("num_epochs"));
  CHECK(!parsed({"--num_epochs=1", "--max_steps=20"}).has("num_epochs"));
}

TEST_CASE("an empty value takes back every flag and a saved one also on another host") {
  for (const Flag& flag : listed_flags()) {
    INFO(flag.name);
    // Taking back a value that equals the default would change nothing.
    const auto [first, second] = two_values_of(flag);
    const std::string earlier = setting(flag.name, second == flag.default_value ? first : second);
    const Settings given = parsed({earlier, setting(flag.name, "")});
    CHECK(!given.has(flag.name));
    CHECK(parsed({setting(flag.name, ""), earlier}) == parsed({earlier}));
    if (!flag.is_saved() ||
        is_among(flag.name, {"model", "init_weights", "checkpoint", "weights_key"}))
      continue;

    const Settings saved = parsed({earlier}).over(parsed({"--model=mlp"}));
    const Settings arrived = parsed(config::forwarded_flags(given).as_words());
    const Settings resumed = config::inherit(arrived, saved);
    CHECK((!resumed.has(flag.name) || resumed.text(flag.name) != saved.text(flag.name)));
    const bool is_change =
        flag.affects_result() && resumed.text(flag.name) != saved.text(flag.name);
    CHECK(config::describe_taken_back(arrived, resumed, saved).empty() != is_change);
  }
}

TEST_CASE("data that is named on a resume outranks the saved paths") {
  const Scratch scratch;
  const auto resumed = [](const Arguments& now, const Arguments& before) {
    return config::inherit(parsed(now), parsed(before)).encode();
  };
  CHECK(resumed({"--train_data=/t"}, {"--data_dir=/d"}) == "train_data=/t");
  CHECK(resumed({"--data_dir=/d"}, {"--train_data=/t", "--validation_data=/v"}) == "data_dir=/d");
  CHECK(resumed({"--data_dir=/e"}, {"--data_dir=/d", "--validation_data=/v"}) ==
        "data_dir=/e validation_data=/v");
  const Path table = scratch.write("val.csv", "");
  const Settings moved = config::inherit(parsed({"--data_dir", scratch.path()}),
                                         parsed({"--data_dir=/d", "--validation_data=/d/val.csv"}));
  CHECK(moved.text("validation_data") == table);
}

TEST_CASE("a flag file is read as its writer means it") {
  const Scratch scratch;
  const auto read = [&](const std::string& text) {
    return parsed({"--flagfile", scratch.write("flags", text)});
  };
  const Settings meant = parsed({"--data_dir=/my data", "--flip", "--seed=3"});
  for (const char* text :
       {"--data_dir=\"/my data\"\n--flip\n--seed='3'", "--data_dir '/my data' --flip --seed 3",
        "--data_dir=/my data  # it's here\n--flip #on\n--seed=3 // any",
        "--data_dir=\u201C/my data\u201D # here\n--flip --seed=3",
        "--data_dir=/my data \\\n  --flip \\\n  --seed=3"}) {
    CHECK(read(text) == meant);
  }
  CHECK(read("--theirs=1 --undefok=theirs").values().empty());
  CHECK(read("--ssh_command=ssh --verbose # x").text("ssh_command") == "ssh --verbose # x");
  CHECK(read("--freeze=  # thaw").takes_back("freeze"));
  const Path odd = scratch.write("set #2 --b", "");
  CHECK(read(setting("data_dir", odd.native())).text("data_dir") == odd);
  CHECK_SAYS(message_of([&] { read("\n--train_dir=/runs/try #2"); }), "line 2: '#2' may be a");
  CHECK_SAYS(message_of([&] { read("--data_dir=\"/my data"); }), "the quotes of --data_dir");
  CHECK_SAYS(message_of([&] { read("--model=mlp --sed=3"); }), "unknown flag --sed");

  for (const char* value :
       {"a # b", "'\" # b", "a #b", "a --b", "'a'", "\"a\" b", "a \\", "(.*)_\\d+"}) {
    const Settings written = parsed({setting("label_from", value), "--input_mean="});
    CHECK(read(written.as_flag_file()) == written);
  }
}

TEST_CASE("a run's own flags file does not count as written by the user") {
  const Scratch scratch;
  const std::string text = Settings::defaults().as_flag_file() + "--train_dir=/gone #2\n";
  const Settings given = parsed({"--flagfile", scratch.write("flags", text), "--momentum=0.9"});
  CHECK(given.text("train_dir") == "/gone #2");
  for (const Settings& settings : {given, parsed(config::forwarded_flags(given).as_words())}) {
    CHECK(config::written_by_user(settings).has("momentum"));
    CHECK(!config::written_by_user(settings).has("adam_beta1"));
  }
}

TEST_CASE("flag files that include each other many times over are refused") {
  const Scratch scratch;
  std::string include = "--seed=1\n";
  for (int level = 0; level < 40; ++level) {
    const Path file = scratch.write(std::to_string(level), include + include);
    include = setting("flagfile", file.native()) + "\n";
  }
  CHECK_SAYS(message_of([&] { parsed({std::string(trim(include))}); }), "limit is 256 flag files");
  const std::string large =
      setting("flagfile", scratch.write("large", std::string(1 << 20, '#')).native());
  CHECK_SAYS(message_of([&] { parsed(Arguments(6, large)); }), "4.0 MiB");
}

TEST_CASE("no control character and no invalid UTF-8 is printable") {
  const std::string name =
      "\x1B[0m\x7F\xC2\x9B\xE2\x80\xAE\xFF\xED\xA0\x80\n\xE2\x82";  // NOLINT(misc-misleading-bidirectional)
  const std::string shown = R"(\x1b[0m\x7f\u009b\u202e\xff\xed\xa0\x80\x0a\xe2\x82)";
  CHECK(printable(name) == shown);
  CHECK(printable(shown) == shown);
  CHECK(printable("b\u00E4r \u732B \U0001F408") == "b\u00E4r \u732B \U0001F408");
  CHECK(printable_lines("a\tb\x7F\r\n") == "a\tb\\u007f\\x0d\n");
}

}  // namespace trainerd
