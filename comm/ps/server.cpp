#include "comm/ps/server.h"

#include "base/bf16.h"
#include "comm/ps.pb.h"

namespace trainerd::inline comm {
namespace {

using Request = wire::Request;

// This is far above a worker's window, because all of a host's local hops may meet at one server.
constexpr std::size_t kMaxRoundsPerWorker = 256;

template <class Number>
std::span<Number> numbers_in(std::vector<std::byte>& bytes) {
  return {reinterpret_cast<Number*>(bytes.data()), bytes.size() / sizeof(Number)};
}

bool is_sum(int kind) {
  return kind == Request::SUM_FLOATS || kind == Request::SUM_INTEGERS || kind == Request::SUM_BF16;
}

template <class Number>
void add(std::vector<std::byte>& terms, std::vector<std::byte>& totals) {
  const std::span<Number> from = numbers_in<Number>(terms);
  const std::span<Number> to = numbers_in<Number>(totals);
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += from[i];
}

}  // namespace

class Server::Reader final : public Receiver {
 public:
  Reader(Server& server, int worker) : server_(server), worker_(worker) {}

  std::span<std::byte> on_header(std::string_view header, Index payload_bytes) override {
    request_ = parsed<Request>(header);
    if (payload_bytes > ParameterStore::kPartBytes)
      throw Failure("the worker sent a part that is too large");
    payload_ = server_.buffer_of(payload_bytes);
    return *payload_;
  }
  bool on_payload() override {
    server_.take(worker_, request_, std::move(payload_));
    return true;
  }
  void on_closed(const std::string& /*reason*/) override { server_.lose(worker_); }

 private:
  Server& server_;
  int worker_;
  Request request_;
  Buffer payload_;
};

Server::Server(int workers, Storage& storage, ServerHooks hooks)
    : workers_(workers), storage_(storage), hooks_(std::move(hooks)) {}

Server::~Server() {
  lost_ = 0;
  for (const SharedChannel& worker : workers_) {
    if (worker) worker->abort();
  }
}

void Server::attach(int rank, SharedChannel channel) {
  if (rank < 0 || rank >= std::ssize(workers_) || workers_[rank]) return channel->abort();
  workers_[rank] = std::move(channel);
  if (lost_) return report_loss(*workers_[rank]);
  workers_[rank]->read_into(std::make_shared<Reader>(*this, rank));
}

// Buffers are reused, because fresh memory would cost a page fault for every 4 KiB of every step.
Server::Buffer Server::buffer_of(Index bytes) {
  const auto is_free = [](const Buffer& buffer) { return buffer.use_count() == 1; };
  const auto found = std::find_if(buffers_.begin(), buffers_.end(), is_free);
  Buffer buffer = found != buffers_.end()
                      ? *found
                      : buffers_.emplace_back(std::make_shared<std::vector<std::byte>>());
  buffer->resize(bytes);
  return buffer;
}

void Server::take(int worker, const Request& request, Buffer payload) {
  storage_.received_bytes += std::ssize(*payload);
  if (!wire::Request_Kind_IsValid(request.kind()) || request.kind() == Request::UNKNOWN) {
    throw Failure("the worker sent an unknown request");
  }
  if (lost_) return;
  if (request.kind() >= Request::PUT && request.kind() <= Request::UPDATE)
    return serve_store(worker, request, payload);
  contribute(worker, request, std::move(payload));
}

void Server::contribute(int worker, const Request& request, Buffer payload) {
  const auto size = std::ssize(workers_);
  const Request::Kind kind = request.kind();
  const Index bytes = kind == Request::BROADCAST ? 0 : std::ssize(*payload);
  const bool is_for_all = request.parties() == 0;
  const std::tuple key(request.id(), request.is_local(), request.is_for_root());
  const auto [entry, is_new] = rounds_.try_emplace(key, Round{kind, request.root(), bytes});
  Round& round = entry->second;
  if (is_new) {
    round.parts.resize(size);
    round.has_arrived.resize(size);
    round.missing = is_for_all ? size : request.parties();
    round.is_for_root = request.is_for_root();
  }
  const bool needs_all = !is_sum(kind) && kind != Request::BROADCAST;
  if (round.kind != kind || round.root != request.root() || round.bytes != bytes ||
      round.has_arrived[worker] || round.root < 0 || round.root >= size ||
      (needs_all && !is_for_all) || rounds_.size() > kMaxRoundsPerWorker * size) {
    throw Failure("the worker's collective does not match the other workers'");
  }
  round.has_arrived[worker] = true;
  if (is_sum(kind)) {
    add_term(round, std::move(payload));
  } else {
    round.parts[worker] = std::move(payload);
  }
  if (--round.missing > 0) return;
  answer(request.id(), round);
  rounds_.erase(entry);
}

void Server::add_term(Round& round, Buffer term) {
  Buffer& total = round.parts[0];
  if (round.kind == Request::SUM_BF16) {
    const auto take = total ? add_bf16 : widen_from_bf16;
    if (!total) total = buffer_of(round.bytes / 2 * kFloatBytes);
    take(numbers_in<Bf16>(*term), numbers_in<float>(*total));
  } else if (!total) {
    total = std::move(term);
  } else {
    round.kind == Request::SUM_FLOATS ? add<float>(*term, *total)
                                      : add<std::uint64_t>(*term, *total);
  }
}

Server::Buffer Server::result_of(const Round& round) {
  if (round.kind != Request::SUM_BF16) return round.parts[is_sum(round.kind) ? 0 : round.root];
  Buffer narrow = buffer_of(round.bytes);
  narrow_to_bf16(numbers_in<float>(*round.parts[0]), numbers_in<Bf16>(*narrow));
  return narrow;
}

void Server::answer(Index id, const Round& round) {
  const auto size = std::ssize(workers_);
  const auto joined = [&](Index offset, Index length) {
    Buffer all = buffer_of(size * length);
    for (Index i = 0; i < size; ++i) {
      std::copy_n(round.parts[i]->begin() + offset, length, all->begin() + i * length);
    }
    return all;
  };
  const Buffer common = round.kind == Request::GATHER ? joined(0, round.bytes) : result_of(round);
  for (int worker = 0; worker < size; ++worker) {
    if (!round.has_arrived[worker]) continue;
    if (round.kind == Request::TRANSPOSE) {
      reply(worker, id, joined(worker * (round.bytes / size), round.bytes / size));
    } else {
      const bool needs_no_payload =
          worker == round.root ? round.kind == Request::BROADCAST : round.is_for_root;
      reply(worker, id, needs_no_payload ? nullptr : common);
    }
  }
}

void Server::serve_store(int worker, const Request& request, const Buffer& payload) {
  if (request.row() < 0 || request.row() >= ParameterStore::kMaxRows)
    throw Failure("the worker asked for row {}, which does not exist", request.row());
  std::vector<std::vector<std::byte>>& rows = storage_.parts[request.part()];
  rows.resize(ParameterStore::kMaxRows);
  if (request.kind() == Request::UPDATE) hooks_.rule(rows, *payload, request.recipe());
  if (request.kind() == Request::PUT) {
    rows[request.row()] = *payload;
    return reply(worker, request.id(), nullptr);
  }
  *payload = rows[request.row()];  // This copies, since the row may change before it is sent.
  reply(worker, request.id(), payload);
}

void Server::reply(int worker, Index id, const Buffer& payload) {
  wire::Reply header;
  header.set_id(id);
  header.set_wants_stop(hooks_.wants_stop());
  workers_[worker]->send(header.SerializeAsString(),
                         payload ? Payload{*payload, payload} : Payload());
}

// No collective can finish without this worker, so the others are told at once.
void Server::lose(int worker) {
  if (lost_) return;
  lost_ = worker;
  for (const SharedChannel& other : workers_) {
    if (other) report_loss(*other);
  }
}

void Server::report_loss(Channel& channel) const {
  wire::Reply header;
  header.mutable_ending()->set_worker(lost_.value_or(0));
  channel.send(header.SerializeAsString(), {});
}

}  // namespace trainerd::inline comm
