#include "comm/ps/server.h"

#include <cstring>

#include "comm/ps/messages.h"

namespace trainerd {
namespace {

using Request = wire::Request;

constexpr std::size_t kMostRounds = 256;  // Far more than a worker's window.

template <class Number>
void add(const std::vector<std::byte>& terms, std::vector<std::byte>& totals) {
  const auto* from = reinterpret_cast<const Number*>(terms.data());
  auto* to = reinterpret_cast<Number*>(totals.data());
  const std::size_t count = totals.size() / sizeof(Number);
  for (std::size_t i = 0; i < count; ++i) to[i] += from[i];
}

}  // namespace

class Server::Port final : public Receiver {
 public:
  Port(Server& server, int worker) : server_(server), worker_(worker) {}

  std::span<std::byte> begin(std::string_view header, Index payload_bytes) override {
    request_ = parsed<Request>(header);
    if (payload_bytes > Store::kPartBytes) throw Failure("it sent a part that is too large");
    payload_ = server_.buffer_of(payload_bytes);
    return *payload_;
  }
  bool end() override {
    server_.take(worker_, request_, std::move(payload_));
    return request_.kind() != Request::LEAVE;
  }
  void lose(const std::string& reason) override {
    const std::string& name = server_.workers_[worker_].name;
    server_.end({ExitStatus::failed, fmt::format("lost {}: {}", name, reason), worker_}, true);
  }

 private:
  Server& server_;
  int worker_;
  Request request_;
  Buffer payload_;
};

Server::Server(std::vector<Client> workers, ServerHooks hooks)
    : workers_(std::move(workers)), hooks_(std::move(hooks)) {
  for (int worker = 0; worker < std::ssize(workers_); ++worker) {
    workers_[worker].channel->read_into(std::make_shared<Port>(*this, worker));
  }
}

Server::~Server() = default;

std::optional<Ending> Server::await_end(double seconds) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                    [&] { return ending_.has_value(); });
  return ending_;
}

void Server::cut() {
  for (const Client& worker : workers_) worker.channel->cut();
}

// Fresh memory would cost a page fault for every 4 KiB of every step.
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
  received_bytes_ += std::ssize(*payload);
  if (!wire::Request_Kind_IsValid(request.kind())) throw Failure("it sent an unknown request");
  if (request.kind() == Request::LEAVE) {
    left_[worker] = ending_in(request.ending());
  } else if (request.kind() >= Request::PUT) {
    serve_store(worker, request, payload);
  } else {
    contribute(worker, request, std::move(payload));
  }
  end_if_stuck();
}

void Server::contribute(int worker, const Request& request, Buffer payload) {
  const auto size = std::ssize(workers_);
  const Request::Kind kind = request.kind();
  const Index bytes = kind == Request::BROADCAST ? 0 : std::ssize(*payload);
  auto place = rounds_.find(request.id());
  if (place == rounds_.end()) {
    Round fresh{kind, request.root(), bytes, std::vector<Buffer>(size), std::vector<bool>(size)};
    place = rounds_.emplace(request.id(), std::move(fresh)).first;
  }
  Round& round = place->second;
  if (round.kind != kind || round.root != request.root() || round.bytes != bytes ||
      round.has_come[worker] || round.root < 0 || round.root >= size ||
      rounds_.size() > kMostRounds) {
    throw Failure("it is out of step with the other workers");
  }
  round.has_come[worker] = true;
  Buffer& total = round.parts[0];
  if (kind != Request::SUM_FLOATS && kind != Request::SUM_INTEGERS) {
    round.parts[worker] = std::move(payload);
  } else if (!total) {
    total = std::move(payload);
  } else {
    kind == Request::SUM_FLOATS ? add<float>(*payload, *total)
                                : add<std::uint64_t>(*payload, *total);
  }
  if (++round.count < size) return;
  answer(request.id(), round);
  rounds_.erase(place);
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
  const Buffer common =
      round.kind == Request::GATHER ? joined(0, round.bytes) : round.parts[round.root];
  for (int worker = 0; worker < size; ++worker) {
    if (round.kind == Request::TRANSPOSE) {
      reply(worker, id, joined(worker * (round.bytes / size), round.bytes / size));
    } else {
      reply(worker, id,
            round.kind == Request::BROADCAST && worker == round.root ? nullptr : common);
    }
  }
}

void Server::serve_store(int worker, const Request& request, const Buffer& payload) {
  if (request.row() < 0 || request.row() >= Store::kMostRows) throw Failure("it named no row");
  std::vector<std::vector<std::byte>>& rows = parts_[request.part()];
  rows.resize(Store::kMostRows);
  if (request.kind() == Request::UPDATE) hooks_.rule(rows, *payload, request.recipe());
  if (request.kind() == Request::PUT) {
    rows[request.row()] = *payload;
    return reply(worker, request.id(), nullptr);
  }
  *payload = rows[request.row()];  // Another update may come before it has left.
  reply(worker, request.id(), payload);
}

void Server::reply(int worker, Index id, const Buffer& payload) {
  wire::Reply header;
  header.set_id(id);
  header.set_wants_stop(hooks_.wants_stop());
  workers_[worker].channel->send(header.SerializeAsString(),
                                 payload ? Payload{*payload, payload} : Payload());
}

// Workers leave at about the same time, and one that is early stops nobody who does not need it.
void Server::end_if_stuck() {
  for (const auto& [worker, ending] : left_) {
    for (const auto& [id, round] : rounds_) {
      if (round.has_come[worker]) continue;
      const bool has_failed = ending.status != ExitStatus::done;
      return end({has_failed ? ending.status : ExitStatus::failed,
                  fmt::format("{} has left: {}", workers_[worker].name,
                              has_failed ? ending.reason : "it took the job for finished"),
                  worker, has_failed},
                 true);
    }
  }
  if (left_.size() == workers_.size()) end(left_.begin()->second, false);
}

void Server::end(const Ending& ending, bool tells_workers) {
  const std::lock_guard lock(mutex_);
  if (ending_) return;
  wire::Reply header;
  *header.mutable_ending() = message_of(ending);
  for (const Client& worker : workers_) {
    if (tells_workers) worker.channel->send(header.SerializeAsString(), {});
    worker.channel->close();
  }
  ending_ = ending;
  changed_.notify_all();
}

}  // namespace trainerd
