#include "data/index.h"

#include <deque>

#include "base/checksum.h"
#include "base/crew.h"
#include "base/host.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "data/formats/folder.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"
#include "data/index_file.h"

namespace trainerd {
namespace {

using Scans = std::vector<std::optional<Scan>>;

constexpr int kThreads = 16;
// An access point takes 32 KiB, so a data set has a bounded number.
constexpr Index kMostAccessPoints = 2048;
constexpr Index kLeastAccessSpacing = 1 << 18;
constexpr double kRoundSeconds = 0.2;
constexpr Index kRoundBytes = 16 << 20;

// What the threads share with the worker, which may leave before them.
struct Context {
  SharedStorage storage;
  Path root;
  std::vector<Source> sources;
  Index access_spacing = 0;
  std::atomic<Index> scanned_bytes = 0;
  std::atomic<bool> is_abandoned = false;

  Scan scan(Index i) try {
    const Source& source = sources[i];
    if (source.kind == Source::Kind::class_folder) return scan_folder(*storage, root, source.path);
    if (source.kind == Source::Kind::table) {
      return scan_table(*storage, {root, source.path, source.images});
    }
    const Path path = root / source.path;
    const std::optional<Stamp> found = storage->stamp(path);
    const Stamp stamp = found.value_or(Stamp());
    const auto read = [&](Range bytes) {
      if (is_abandoned) throw Failure("nobody waits for this scan");
      scanned_bytes += bytes.size();
      return storage->read(path, bytes);
    };
    Stream stream({stamp.size, read}, Stream::Packing::by_content, access_spacing);
    Scan scan = scan_shard(stream, path.filename().native());
    if (!found) scan.flaws = {{"offset 0", "is a link that leads nowhere"}};
    scan.records.shrink_to_fit();
    scan.stamps = {{source.path, stamp}};
    return scan;
  } catch (const BadInput& error) {
    const std::string path = absolute_path(root / sources[i].path);
    if (std::string_view(error.what()).find(path) != std::string_view::npos) throw;
    throw BadInput("{}: {}", path, error.what());
  }
};

class Indexer {
 public:
  Indexer(const SharedStorage& storage, const Layout& layout, const Path& cache_folder,
          const Peers& peers)
      : storage_(*storage), peers_(peers), scans_(layout.sources.size()) {
    context_->storage = storage;
    context_->root = layout.root;
    context_->sources = layout.sources;
    for (const Source& source : layout.sources) {
      ids_.emplace(source.key(), std::ssize(keys_));
      keys_.push_back(source.key());
    }
    // A job that only validates has fewer sources, and must not push out the others' scans.
    const std::string identity = fmt::format("{} {} {}", layout.root.string(), layout.name,
                                             layout.sources.front().split > Split::training);
    if (!cache_folder.empty()) file_ = cache_folder / "index" / short_digest(identity);
  }
  Indexer(const Indexer&) = delete;
  Indexer& operator=(const Indexer&) = delete;
  ~Indexer() { context_->is_abandoned = true; }

  DataIndex run() && {
    peers_.together([&] { load_cache(); });
    share_out();
    if (missing_ > 0) {
      const std::vector<std::string> hosts = peers_.share(host_name());
      writes_cache_ =
          std::find(hosts.begin(), hosts.end(), host_name()) == hosts.begin() + peers_.rank;
      try {
        scan_in_rounds();
      } catch (const Error&) {
        save_cache();
        throw;
      }
      save_cache();
    }
    DataIndex index{{}, context_->access_spacing};
    for (std::optional<Scan>& scan : scans_)
      index.scans.push_back(std::move(scan).value_or(Scan()));
    return index;
  }

 private:
  std::future<std::optional<Stamp>> start_stamp(const Path& path) {
    return crew_.start(
        [context = context_, path] { return context->storage->stamp(context->root / path); });
  }

  void load_cache() {
    std::vector<std::future<std::optional<Stamp>>> pending;
    for (const Source& source : context_->sources) pending.push_back(start_stamp(source.path));
    scans_ = storage_.await(crew_.start([context = context_, file = file_, ids = ids_] {
      Scans scans(context->sources.size());
      if (file.empty()) return scans;
      read_index_file(*context->storage, file, [&](const std::string& key, Scan scan) {
        if (ids.contains(key)) scans[ids.at(key)] = std::move(scan);
      });
      return scans;
    }));
    Index total = 0;
    for (std::size_t i = 0; i < pending.size(); ++i) {
      stamps_.push_back(storage_.await(pending[i]).value_or(Stamp()));
      total += weight_of(i);
    }
    context_->access_spacing = std::max(total / kMostAccessPoints, kLeastAccessSpacing);
    forget_changed();
  }

  void forget_changed() {
    struct Check {
      Index source;
      Stamp before;
      std::future<std::optional<Stamp>> now;
    };
    std::vector<Check> checks;
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      std::optional<Scan>& scan = scans_[i];
      if (!scan || scan->stamps.empty() || scan->stamps[0].second != stamps_[i]) {
        scan.reset();
        continue;
      }
      for (const auto& [path, stamp] : std::span(scan->stamps).subspan(1)) {
        checks.push_back({i, stamp, start_stamp(path)});
      }
    }
    for (Check& check : checks) {
      if (storage_.await(check.now) != check.before) scans_[check.source].reset();
    }
  }

  Index weight_of(Index i) const {
    return context_->sources[i].kind == Source::Kind::shard ? stamps_[i].size : 0;
  }

  // What any worker lacks comes from the first that has it, or else is scanned by each in turn.
  void share_out() {
    std::string own;
    for (const std::optional<Scan>& scan : scans_) own += scan ? 'y' : 'n';
    const std::vector<std::string> all = peers_.share(own);
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      const auto has = [&](const std::string& scans) { return scans[i] == 'y'; };
      if (std::all_of(all.begin(), all.end(), has)) continue;
      const Index holder = std::find_if(all.begin(), all.end(), has) - all.begin();
      if (holder == peers_.rank) ready_.push_back(i);
      if (holder == peers_.size && missing_ % peers_.size == peers_.rank) {
        own_work_ += weight_of(i) + kWeightOfSource;
        pending_.emplace_back(i, crew_.start([context = context_, i] { return context->scan(i); }));
      }
      ++missing_;
    }
  }

  // Rounds are short however long a scan takes, so no worker waits long for another.
  void scan_in_rounds() {
    Progress progress("indexing the data, once", own_work_);
    while (missing_ > 0) {
      peers_.together([&] { collect(); });
      progress.show(context_->scanned_bytes + collected_ * kWeightOfSource);
      if (peers_.size == 1) {
        missing_ -= std::ssize(std::exchange(ready_, {}));
      } else {
        trade();
      }
    }
  }

  void collect() {
    for (const Stopwatch round; !pending_.empty() && round.seconds() < kRoundSeconds;) {
      auto& [source, scan] = pending_.front();
      if (scan.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) continue;
      scans_[source] = scan.get();
      ready_.push_back(source);
      pending_.pop_front();
      ++collected_;
    }
    if (pending_.empty() && ready_.empty())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    storage_.check_for_hang();
    if (!pending_.empty() && storage_.stop_was_requested()) {
      throw Error(
          ExitStatus::stopped,
          "stopped on request while indexing the data. The same command goes on from there");
    }
  }

  void trade() {
    std::string frames;
    for (; !ready_.empty() && std::ssize(frames) * peers_.size < kRoundBytes; ready_.pop_front()) {
      if (const auto& scan = scans_[ready_.front()])
        frames += frame_of(keys_[ready_.front()], *scan);
    }
    for (const std::string& text : peers_.share(frames)) {
      Stream stream(StoredFile::of(text), Stream::Packing::none);
      read_frames(stream, [&](const std::string& key, Scan scan) {
        --missing_;
        std::optional<Scan>& own = scans_[ids_.at(key)];
        if (!own) own = std::move(scan);
      });
    }
  }

  void save_cache() const {
    if (!writes_cache_) return;
    try {
      if (file_.empty()) throw Failure("there is no home folder");
      write_index_file(file_, keys_, scans_);
    } catch (const Failure& failure) {
      log_warning(fmt::format(
          "the data's index is not kept, so each start builds it: {}. TRAINERD_CACHE names "
          "another folder for it",
          failure.what()));
    }
  }

  static constexpr Index kWeightOfSource = 1 << 16;  // As if it had that many more bytes.

  const Storage& storage_;
  const Peers& peers_;
  std::shared_ptr<Context> context_ = std::make_shared<Context>();
  Crew crew_{kThreads};
  Path file_;
  bool writes_cache_ = false;
  std::vector<std::string> keys_;
  std::map<std::string, Index> ids_;
  std::vector<Stamp> stamps_;
  Scans scans_;
  std::deque<std::pair<Index, std::future<Scan>>> pending_;
  std::deque<Index> ready_;  // For the other workers.
  Index missing_ = 0;
  Index collected_ = 0;
  Index own_work_ = 0;
};

}  // namespace

DataIndex build_index(const SharedStorage& storage, const Layout& layout, const Path& cache_folder,
                      const Peers& peers) {
  return Indexer(storage, layout, cache_folder, peers).run();
}

}  // namespace trainerd
