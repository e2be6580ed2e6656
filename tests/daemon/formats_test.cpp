#include <thread>
#include "base/memory.h"
#include "daemon/config/run_config.h"
#include "daemon/config/weights_metadata.h"
#include "daemon/store/feature_cache.h"
#include "daemon/store/train_folder.h"
#include "models/io/weights.h"
#include "tests/samples_folder.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny_model.h"

namespace trainerd {
namespace {

// Files that released versions wrote. They are never written again.
Path sample(const char* name) { return Path(TRAINERD_SAMPLES) / name; }

// A run whose every number is known.
struct TinyRun {
  Model model = tiny_model();
  Optimizer optimizer{model, {UpdateRule::adam}};
  store::RunRecord record{{7, 1, 24},
                          "batch_size=8 data_dir=/a%20b model=lenet num_epochs=2 optimizer=adam",
                          "some data",
                          "some build"};
  std::vector<float> state = blank();

  TinyRun() {
    float value = -40;
    for (const Parameter& tensor : model.tensors) {
      for (Index i = tensor.offset; i < tensor.range().end; ++i) {
        state[i] = value += 0.125F;
        if (!tensor.is_learned()) continue;
        state[optimizer.slot_range(0).begin + i] = -value;
        state[optimizer.slot_range(1).begin + i] = value * value;
      }
    }
  }

  std::vector<float> blank() const { return std::vector<float>(optimizer.state_size()); }
  void save(const Path& path) const {
    store::write_checkpoint(path, record, model, optimizer, state);
  }

  void check_checkpoint(const Path& path) const {
    SafetensorsReader file = store::open_checkpoint(path);
    const store::RunRecord read = store::verify_checkpoint(file);
    CHECK(read.position == record.position);
    CHECK(read.data == record.data);
    CHECK(config::RunConfig::from(config::Settings::decode(read.settings)).input.data.path ==
          Path("/a b"));
    std::vector<float> restored = blank();
    store::read_checkpoint(file, model, optimizer, restored);
    CHECK(restored == state);
  }

  void check_weights(const Path& path) const {
    std::vector<float> restored(model.size);
    SafetensorsReader file(path);
    read_weights(file, model, restored);
    CHECK(std::equal(restored.begin(), restored.end(), state.begin()));
    const Metadata metadata = SafetensorsReader(path).metadata();
    CHECK(metadata.at("class_names") == R"(["a","b\"","c"])");
    CHECK(metadata.at("input_scaling") == R"({"scale":0.5,"offset":-1})");
  }
};

}  // namespace

TEST_CASE("checkpoints and weights read back whole") {
  const TinyRun run;
  const Scratch scratch;
  run.save(scratch.path() / "checkpoint");
  run.check_checkpoint(scratch.path() / "checkpoint");
  write_weights(scratch.path() / "weights", run.model, run.state, PixelScaling::uniform(0.5F, -1),
                config::metadata_of({{"a", "b\"", "c"}}));
  run.check_weights(scratch.path() / "weights");
}

TEST_CASE("every released format still opens") {
  const TinyRun run;
  run.check_checkpoint(sample("checkpoint-v1.safetensors"));
  run.check_weights(sample("weights-v1.safetensors"));
}

TEST_CASE("weights of version 2 bring their model's arguments and their resizing") {
  TinyRun().check_weights(sample("weights-v2.safetensors"));
  const SafetensorsReader file(sample("weights-v2.safetensors"));
  const config::Settings settings = config::WeightsMetadata::from(file.metadata()).settings;
  CHECK(settings.text("model_args") == "norm_eps=0.001");
  CHECK(settings.text("interpolation") == "bicubic");
  CHECK(settings.text("eval_crop_mode") == "squash");
}

TEST_CASE("features of version 1 are read for their own network and arithmetic only") {
  const Scratch scratch;
  const store::TrainFolder folder(scratch.path());
  std::filesystem::create_directory(folder.features());
  std::filesystem::copy(sample("features-v1.safetensors"),
                        folder.features() / "part-0.safetensors");
  const auto found = [&](const char* network, const char* arithmetic) {
    store::FeatureCache cache({network, arithmetic, 4});
    cache.load(folder);
    const std::span<const float> features = cache.find(5730296785200657847);
    return features.empty() ? 0.0F : features[1];
  };
  CHECK(found("af8a8f4cea06d78a", "") == -1.3046875F);
  CHECK(found("af8a8f4cea06d78b", "") == 0);
  CHECK(found("af8a8f4cea06d78a", "another device") == 0);
}

TEST_CASE("an input shape in the metadata counts only if it is that of an image") {
  const auto input = [](const char* text) {
    return config::WeightsMetadata::from({{"input_shape", text}}).input;
  };
  CHECK(shape_text(input("[3,224,112]").value()) == "[3,224,112]");
  for (const char* text : {"", "[3,224]", "[5,8,8]", "[3,0,8]", "[3,8,65537]", "[3,8,8,8]",
                           "[3,8,99999999999999999999]"})
    CHECK(!input(text));
}

TEST_CASE("damage anywhere in a checkpoint is noticed") {
  const Scratch scratch;
  const std::string whole = contents(sample("checkpoint-v1.safetensors"));
  Index missed = 0;
  const auto try_out = [&](const std::string& bytes) {
    const Path path = scratch.write("damaged", bytes);
    const auto verify = [&] {
      SafetensorsReader file = store::open_checkpoint(path);
      store::verify_checkpoint(file);
    };
    missed += message_of<Failure>(verify) == "nothing was thrown";
  };
  for (std::size_t at = 0; at < whole.size(); at += 13) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    try_out(flipped);
    try_out(whole.substr(0, at));
  }
  try_out(whole + '\0');
  CHECK(missed == 0);
}

TEST_CASE("state that is not finite is never saved") {
  TinyRun run;
  run.state[run.model.tensors.back().offset] = NAN;
  const Scratch scratch;
  CHECK_SAYS(message_of<Failure>([&] { run.save(scratch.path() / "file"); }), "after step 7");
  CHECK(std::filesystem::is_empty(scratch.path()));
}

TEST_CASE("weights for another model are refused with both shapes") {
  Model model = tiny_model();
  std::vector<float> state(model.size);
  const auto verdict = [&] {
    return message_of([&] {
      SafetensorsReader file(sample("weights-v1.safetensors"));
      read_weights(file, model, state);
    });
  };
  model.tensors.pop_back();
  CHECK_SAYS(verdict(), "has the tensor head.bias, which tiny lacks");
  model.tensors.back().dims = {2, 4};
  CHECK_SAYS(verdict(), "head.weight as F32 [3, 4], but the model needs F32 [2, 4]");
}

TEST_CASE("a damaged checkpoint gives way to the one before and evicts none") {
  TinyRun run;
  const Scratch scratch;
  store::TrainFolder folder(scratch.path());
  folder.claim({.job = 1}, false);
  for (const Index step : {1, 2, 3}) {
    run.record.position.step = step;
    run.save(folder.checkpoint(step));
  }
  scratch.write(folder.checkpoint(9), "rubbish");
  CHECK(folder.find_run().value().record.position.step == 3);
  folder.prune(3, 1);
  CHECK(!std::filesystem::exists(folder.checkpoint(2)));
  CHECK(std::filesystem::remove(folder.checkpoint(3)));
  CHECK_SAYS(message_of([&] { folder.find_run(); }), "no whole checkpoint");
}

TEST_CASE("the newest checkpoint can be read while its job replaces it") {
  TinyRun run;
  const Scratch scratch;
  store::TrainFolder folder(scratch.path());
  folder.claim({.job = 1}, false);
  const auto save = [&](Index step) {
    folder.publish(folder.checkpoint(step), [&](const Path& draft) { run.save(draft); });
    folder.prune(step, 1);
  };
  save(1);
  const store::SavedRun found = folder.find_run().value();
  save(2);
  std::vector<float> restored = run.blank();
  store::read_checkpoint(*found.file, run.model, run.optimizer, restored);
  CHECK(restored == run.state);

  const std::jthread job([&](const std::stop_token& stop) {
    for (Index step = 3; !stop.stop_requested(); ++step) save(step);
  });
  Index misses = 0;
  for (int look = 0; look < 300; ++look) misses += folder.find_run() ? 0 : 1;
  CHECK(misses == 0);
}

TEST_CASE("one job at a time can claim a train folder") {
  const Scratch scratch;
  const Path path = scratch.path() / "run";
  store::TrainFolder first(path);
  first.claim({.job = 1}, false);
  store::TrainFolder second(path);
  CHECK_SAYS(message_of([&] { second.claim({.job = 2}, false); }), "is in use by process");
  second.release();
  first.release();
  CHECK(!std::filesystem::exists(path));
  CHECK_NOTHROW(store::TrainFolder(path).claim({.job = 3}, false));
}

}  // namespace trainerd
