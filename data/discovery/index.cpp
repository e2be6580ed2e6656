#include "data/discovery/index.h"

#include <deque>

#include "base/checksum.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "data/discovery/index_file.h"
#include "data/formats/folder.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"

namespace trainerd::inline data {
namespace {

using Scans = std::vector<std::optional<Scan>>;

constexpr int kThreads = 16;
// An access point takes 32 KiB, so their number per dataset is limited.
constexpr Index kMaxAccessPoints = 2048;
constexpr Index kMinAccessSpacing = 1 << 18;
constexpr double kRoundSeconds = 0.2;
constexpr Index kRoundBytes = 16 << 20;

// The scanning threads share ownership of this state, because they may outlive the Indexer.
struct ScanContext {
  SharedStorage storage;
  Path root;
  std::vector<Source> sources;
  Index access_spacing = 0;
  std::atomic<Index> scanned_bytes = 0;
  std::atomic<bool> is_cancelled = false;

  Scan scan(Index i) try {
    const Source& source = sources[i];
    const TableQuery& query = source.query;
    if (source.kind == Source::Kind::class_folder)
      return scan_folder(*storage, root, source.path, source.class_folder, query.label_from);
    if (source.kind == Source::Kind::table) return scan_table(*storage, root, query);
    const Path path = root / source.path;
    const std::optional<FileInfo> found = storage->stat_now(path);
    const FileInfo info = found.value_or(FileInfo());
    const auto read = [&](Range bytes) {
      if (is_cancelled) throw Failure("indexing was cancelled");
      scanned_bytes += bytes.size();
      return storage->read(path, bytes);
    };
    Stream stream({info.size, read}, Stream::Compression::detect, access_spacing);
    Scan scan = scan_shard(stream, path.filename().native(),
                           {query.path_column, query.label_column, query.label_from == "folder"});
    if (!found) scan.errors = {{"offset 0", "is a broken symlink"}};
    scan.records.shrink_to_fit();
    scan.dependencies = {{source.path, info}};
    return scan;
  } catch (const BadInput& error) {
    const std::string path = absolute_path(root / sources[i].path);
    if (std::string_view(error.what()).find(path) != std::string_view::npos) throw;
    throw BadInput("{}: {}", path, error.what());
  }
};

class Indexer {
 public:
  Indexer(const SharedStorage& storage, const Path& root, const Sources& sources, Path cache_file,
          const Peers& peers)
      : storage_(*storage), peers_(peers), file_(std::move(cache_file)), scans_(sources.size()) {
    context_->storage = storage;
    context_->root = root;
    context_->sources = sources;
    for (const Source& source : sources) {
      ids_.emplace(source.key(), std::ssize(keys_));
      keys_.push_back(source.key());
    }
  }
  Indexer(const Indexer&) = delete;
  Indexer& operator=(const Indexer&) = delete;
  ~Indexer() { context_->is_cancelled = true; }

  DataIndex run() && {
    peers_.with_shared_errors([&] { load_cache(); });
    assign_scans();
    if (missing_ > 0) {
      const std::vector<std::string> hosts = peers_.all_gather(host_name());
      writes_cache_ = std::ranges::find(hosts, host_name()) == hosts.begin() + peers_.rank;
      try {
        scan_in_rounds();
      } catch (const Error&) {
        save_cache();
        throw;
      }
      save_cache();
    }
    DataIndex index{{}, context_->access_spacing};
    for (std::size_t i = 0; i < scans_.size(); ++i) {
      index.parts.push_back(
          {context_->root, context_->sources[i], std::move(scans_[i]).value_or(Scan())});
      index.parts.back().resolve_splits();
    }
    return index;
  }

 private:
  std::future<std::optional<FileInfo>> start_stat(const Path& path) {
    return pool_.start(
        [context = context_, path] { return context->storage->stat_now(context->root / path); });
  }

  void load_cache() {
    std::vector<std::future<std::optional<FileInfo>>> pending;
    for (const Source& source : context_->sources) pending.push_back(start_stat(source.path));
    scans_ = storage_.await(pool_.start([context = context_, file = file_, ids = ids_] {
      Scans scans(context->sources.size());
      if (file.empty()) return scans;
      read_index_file(*context->storage, file, [&](const std::string& key, Scan scan) {
        if (ids.contains(key)) scans[ids.at(key)] = std::move(scan);
      });
      return scans;
    }));
    Index total = 0;
    for (std::size_t i = 0; i < pending.size(); ++i) {
      infos_.push_back(storage_.await(pending[i]).value_or(FileInfo()));
      total += scan_cost(i);
    }
    context_->access_spacing = std::max(total / kMaxAccessPoints, kMinAccessSpacing);
    drop_stale_scans();
  }

  void drop_stale_scans() {
    struct Check {
      Index source;
      FileInfo before;
      std::future<std::optional<FileInfo>> now;
    };
    std::vector<Check> checks;
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      std::optional<Scan>& scan = scans_[i];
      if (!scan || scan->dependencies.empty() || scan->dependencies[0].second != infos_[i]) {
        scan.reset();
        continue;
      }
      for (const auto& [path, info] : std::span(scan->dependencies).subspan(1)) {
        checks.push_back({i, info, start_stat(path)});
      }
    }
    for (Check& check : checks) {
      if (storage_.await(check.now) != check.before) scans_[check.source].reset();
    }
  }

  Index scan_cost(Index i) const {
    return context_->sources[i].kind == Source::Kind::shard ? infos_[i].size : 0;
  }

  // A scan that some worker lacks is sent by the first that has it. Other scans go round-robin.
  void assign_scans() {
    std::string own;
    for (const std::optional<Scan>& scan : scans_) own += scan ? 'y' : 'n';
    const std::vector<std::string> all = peers_.all_gather(own);
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      const auto has = [&](const std::string& scans) { return scans[i] == 'y'; };
      if (std::ranges::all_of(all, has)) continue;
      const Index owner = std::ranges::find_if(all, has) - all.begin();
      if (owner == peers_.rank) ready_.push_back(i);
      if (owner == peers_.size && missing_ % peers_.size == peers_.rank) {
        own_work_ += scan_cost(i) + kCostPerSource;
        pending_.emplace_back(i, pool_.start([context = context_, i] { return context->scan(i); }));
      }
      ++missing_;
    }
  }

  // Rounds stay short however long a scan takes, so no worker waits long in a collective.
  void scan_in_rounds() {
    TaskProgress progress("indexing the data (first run only)", own_work_);
    while (missing_ > 0) {
      peers_.with_shared_errors([&] { collect_finished_scans(); });
      progress.show(context_->scanned_bytes + collected_ * kCostPerSource);
      if (peers_.size == 1) {
        missing_ -= std::ssize(std::exchange(ready_, {}));
      } else {
        exchange_scans();
      }
    }
  }

  void collect_finished_scans() {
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
      throw Error(ExitStatus::stopped,
                  "stopped on request while indexing the data. Run the same command to resume");
    }
  }

  void exchange_scans() {
    std::string frames;
    for (; !ready_.empty() && std::ssize(frames) * peers_.size < kRoundBytes; ready_.pop_front()) {
      if (const auto& scan = scans_[ready_.front()])
        frames += frame_of(keys_[ready_.front()], *scan);
    }
    for (const std::string& text : peers_.all_gather(frames)) {
      Stream stream(StoredFile::of(text), Stream::Compression::none);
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
      log_warning(
          fmt::format("cannot save the data index, so every run will rebuild it: {}. Set "
                      "TRAINERD_CACHE to a writable folder",
                      failure.what()));
    }
  }

  // Opening a source costs as much as these bytes.
  static constexpr Index kCostPerSource = 1 << 16;

  const Storage& storage_;
  const Peers& peers_;
  std::shared_ptr<ScanContext> context_ = std::make_shared<ScanContext>();
  ThreadPool pool_{kThreads};
  Path file_;
  bool writes_cache_ = false;
  std::vector<std::string> keys_;
  std::map<std::string, Index> ids_;
  std::vector<FileInfo> infos_;
  Scans scans_;
  std::deque<std::pair<Index, std::future<Scan>>> pending_;
  std::deque<Index> ready_;  // These scans have yet to be sent to the other workers.
  Index missing_ = 0;
  Index collected_ = 0;
  Index own_work_ = 0;
};

void require_same_sources(const Path& root, const Sources& sources, const Peers& peers) {
  std::string keys;
  for (const Source& source : sources) keys += source.key();
  const std::vector<std::string> all = peers.all_gather(short_digest(keys));
  peers.with_shared_errors([&] {
    if (all[peers.rank] == all[0]) return;
    throw BadInput(
        "all ranks must have the same data, but {} has different files here than on rank 0",
        root.string());
  });
}

}  // namespace

DataIndex build_index(const SharedStorage& storage, const Path& root, const Sources& sources,
                      const Path& cache_file, const Peers& peers) {
  require_same_sources(root, sources, peers);
  if (sources.empty()) return {};
  return Indexer(storage, root, sources, cache_file, peers).run();
}

}  // namespace trainerd::inline data
