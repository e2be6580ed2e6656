#include "base/text.h"
#include "daemon/config/command_line.h"
#include "daemon/config/recipe.h"
#include "daemon/config/resume.h"
#include "daemon/config/run_config.h"
#include "tests/samples_folder.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

using Words = std::vector<std::string>;

config::Settings given(const Words& words) { return config::parse_command_line(words).given; }
config::Settings resolved(const config::Settings& chosen) {
  return config::with_recipe(chosen).over(config::Settings::defaults());
}

std::string refusal(Words words) {
  words.insert(words.begin(), "--model=lenet");
  return message_of([&] { config::RunConfig::from(resolved(given(words))); });
}

}  // namespace

TEST_CASE("flags are spelled as in tf_cnn_benchmarks") {
  CHECK(given({"--model", "mlp", "-batch_size=0x10", "-tf_random_seed", "7", "--momentum=5e-1"})
            .encode() == "batch_size=16 model=mlp momentum=0.5 seed=7");
  CHECK(given({"--deterministic", "--nonesterov", "--eval=F"}).encode() ==
        "deterministic=true eval=false nesterov=false");
  CHECK(
      given({"--seed=1", "--seed=2", "--train_dir=x", "--train_dir=", "--batch_size=0"}).encode() ==
      "seed=2");
  CHECK(given({"--data_dir", "-a b,[c]"}).text("data_dir") == absolute_path("-a b,[c]"));
  CHECK(config::parse_command_line({"--help"}).wants_help);
  CHECK(config::parse_command_line({"--batch_size=abc", "--help"}).wants_help);
  CHECK(config::parse_command_line({"--flagfile=/no/such/file", "--version"}).wants_version);
}

TEST_CASE("a bad flag gets a message that says what to type") {
  CHECK_SAYS(refusal({"--batchsize=3"}), "unknown flag --batchsize. Did you mean --batch_size?");
  CHECK_SAYS(refusal({"--favourite_colour=x"}), "--favourite_colour. `trainerd --help`");
  CHECK_SAYS(refusal({"--loss=x"}), "unknown flag --loss. `trainerd --help`");
  CHECK_SAYS(refusal({"--epochs=1"}), "Did you mean --num_epochs?");
  CHECK_SAYS(refusal({"--model=transformer"}), "'transformer'. `trainerd models`");
  CHECK_SAYS(refusal({"--seed=-1"}), "from 0 to 9223372036854775807");
  CHECK_SAYS(refusal({"--lr=3"}), "Did you mean --init_learning_rate?");
  CHECK_SAYS(refusal({"--model=vgg61"}), "Did you mean vgg16?");
  CHECK_SAYS(refusal({"--deterministic", "False"}), "unexpected word 'False'");
  CHECK_SAYS(refusal({"--deterministic=maybe"}), "takes true or false");
  CHECK_SAYS(refusal({"--nodeterministic=true"}), "takes no value");
  CHECK_SAYS(refusal({"--train_dir", "--eval"}), "--train_dir needs a value");
  CHECK_SAYS(refusal({"--batch_size", "-1"}), "a whole number from 0 to 16777216, not '-1'");
  CHECK_SAYS(refusal({"--init_learning_rate=nan"}), "not 'nan'");
  CHECK_SAYS(refusal({"--optimizer=lion"}), "one of sgd, momentum, rmsprop, adam");
  CHECK_SAYS(refusal({"--num_epochs=1", "--num_batches=1"}), "not both");
  CHECK_SAYS(refusal({"--num_epochs_per_decay=1"}), "need each other");
  CHECK_SAYS(refusal({"--piecewise_learning_rate_schedule=1;2"}), "must start and end with a rate");
}

TEST_CASE("docs/flags.md lists exactly the flags of the table, with their defaults") {
  std::map<std::string, std::string> documented;
  const Path page = Path(TRAINERD_SAMPLES) / "../../docs/flags.md";
  for (const std::string& row : split(read_text(page, 1 << 20), '\n')) {
    if (!row.starts_with("| `--")) continue;
    const Words cells = split(row, '|');
    // A default is written as code. Plain words describe what trainerd chooses without one.
    const std::string cell(trim(cells[cells.size() - 3]));
    const std::string value = cell.starts_with('`') ? split(cell, '`')[1] : "";
    CHECK(documented.emplace(split(cells[1], '`')[1], value).second);
  }
  for (const config::FlagGroup& group : config::flag_groups()) {
    if (*group.title == '\0') continue;
    for (const config::Flag& flag : group.flags) {
      INFO(flag.name);
      const auto row = documented.extract(std::string("--") + flag.name);
      REQUIRE(!row.empty());
      CHECK(row.mapped() == flag.default_value);
    }
  }
  for (const auto& [name, value] : documented) FAIL_CHECK(name << " is not in the table of flags");
}

TEST_CASE("flag files read alike however they were saved") {
  using namespace std::string_literals;
  const Scratch scratch;
  std::string utf16 = "\xFF\xFE";
  for (const char letter : "--model=mlp\r\n--seed=3\r\n"s) utf16 += {letter, '\0'};
  for (const std::string& text :
       {"--model=mlp\n--seed=3"s, "--model=mlp\r--seed\r3\r"s, utf16,
        "\xEF\xBB\xBF# note\r\n\r\n  --model = mlp \r\n// note\n--seed\t3\n"s}) {
    CHECK(given({"--flagfile", scratch.write("flags", text)}).encode() == "model=mlp seed=3");
  }
}

TEST_CASE("a flag file counts where it stands and may nest") {
  const Scratch scratch;
  const std::string outer = "--flagfile=" + (scratch.path() / "outer").string();
  const std::string inner = "--flagfile=" + scratch.write("inner", "--seed=2\n" + outer).string();
  scratch.write("outer", "--seed=1\n--momentum=0.1\n" + inner);
  CHECK(given({"--seed=0", outer, "--momentum=0.2"}).encode() == "momentum=0.2 seed=2");
  scratch.write("inner", "--sed=2");
  CHECK_SAYS(refusal({outer}), "/inner: unknown flag --sed");
  CHECK_SAYS(refusal({"--flagfile=/dev/zero"}), "larger than the limit of 1.0 MiB");
}

TEST_CASE("saved settings keep any path as text") {
  const config::Settings settings =
      given({"--data_dir=/a b/100%41\xFF=", "--train_dir=/x\n--seed=9"});
  CHECK(config::Settings::decode(settings.encode()) == settings);
  const Scratch scratch;
  const config::Settings reread =
      given({"--flagfile", scratch.write("flags", settings.as_flag_file())});
  CHECK(reread.text("data_dir") == settings.text("data_dir"));
  CHECK(!reread.has("seed"));
}

TEST_CASE("a rate of the user's replaces the whole of the recipe's schedule") {
  const Words job{"--model=lenet", "--data_dir=d"};
  CHECK(config::RunConfig::from(resolved(given(job))).schedule.epochs_per_decay > 0);
  const config::RunConfig own =
      config::RunConfig::from(resolved(given({"--init_learning_rate=0.3"}).over(given(job))));
  CHECK(own.schedule.rate_at(0, 10, 100) == 0.3);
  CHECK(own.schedule.rate_at(99, 10, 100) == 0.3);
}

TEST_CASE("an AdamW recipe fits the batch, the length and the weights of a run") {
  const auto with = [](const Words& words) {
    return resolved(given(words).over(given({"--model=vit_tiny_patch16_224", "--data_dir=d"})));
  };
  const auto rate_at_batch = [&](const char* size) {
    return with({"--global_batch_size", size}).real("init_learning_rate");
  };
  CHECK(rate_at_batch("1024") == 2 * rate_at_batch("256"));
  CHECK(rate_at_batch("65536") == rate_at_batch("4096"));
  CHECK(with({"--num_epochs=3"}).real("num_learning_rate_warmup_epochs") == 0.3);
  CHECK(with({"--optimizer=adamw"}) == with({}));
  CHECK(with({"--drop_path_rate=0"}).real("drop_path_rate") == 0);

  CHECK(with({}).real("mixup") > 0);
  CHECK(with({"--crop=none"}).real("mixup") == 0);
  CHECK(!with({}).has("layer_decay"));
  CHECK(with({"--init_weights=w"}).real("layer_decay") == 0.75);
  CHECK(!with({"--init_weights=w"}).has("interpolation"));

  const config::Settings sgd = with({"--optimizer=sgd"});
  CHECK(sgd.real("weight_decay") == 1e-4);
  CHECK(!sgd.has("drop_path_rate"));
}

TEST_CASE("every model takes the flags of its recipes") {
  for (const std::string& model : zoo_names()) {
    for (const char* extra : {"--seed=1", "--init_weights=w", "--nocross_replica_sync"}) {
      const ModelSpec spec =
          config::RunConfig::resolve(given({"--model", model, "--data_dir=d", extra})).model_spec;
      CHECK_NOTHROW(spec.build({spec.input, 10}));
    }
  }
}

TEST_CASE("resolved settings resolve to themselves") {
  for (const std::string& model : zoo_names()) {
    for (const char* extra :
         {"--seed=1", "--piecewise_learning_rate_schedule=1;2;3", "--optimizer=adam"}) {
      const config::Settings once = resolved(given({"--model", model, "--data_dir=d", extra}));
      CHECK(resolved(once) == once);
    }
  }
}

TEST_CASE("a resumed run inherits what is not given") {
  const config::Settings saved = resolved(given({"--model=lenet", "--data_dir=d", "--seed=5"}));
  const config::Settings longer =
      given({"--num_batches=99", "--display_every=1", "--momentum=0.90"});
  CHECK(config::describe_changes(longer, saved).empty());
  const config::RunConfig job = config::RunConfig::from(resolved(config::inherit(longer, saved)));
  CHECK(job.seed == 5);
  CHECK(job.steps == 99);
  CHECK(job.schedule.epochs_per_decay == saved.real("num_epochs_per_decay"));

  const config::Settings other = given({"--piecewise_learning_rate_schedule=0.5", "--seed=6"});
  CHECK(config::describe_changes(other, saved) ==
        "--piecewise_learning_rate_schedule was not set and is now 0.5; --seed was 5 and is now 6");
  CHECK(config::RunConfig::from(resolved(config::inherit(other, saved)))
            .schedule.rate_at(50, 10, 100) == 0.5);
}

TEST_CASE("a path may start at the home folder where no shell has expanded it") {
  setenv("HOME", "/home/a", 1);
  CHECK(given({"--train_dir=~/run"}).text("train_dir") == "/home/a/run");
}

}  // namespace trainerd
