#include "comm/ps/server.h"

#include <cstring>

#include "comm/ps.pb.h"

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
    return true;
  }
  void lose(const std::string& /*reason*/) override { server_.lose(worker_); }

 private:
  Server& server_;
  int worker_;
  Request request_;
  Buffer payload_;
};

Server::Server(int workers, Shelves& shelves, ServerHooks hooks)
    : workers_(workers), shelves_(shelves), hooks_(std::move(hooks)) {}

Server::~Server() {
  lost_ = 0;
  for (const SharedChannel& worker : workers_) {
    if (worker) worker->cut();
  }
}

void Server::seat(int rank, SharedChannel channel) {
  if (rank < 0 || rank >= std::ssize(workers_) || workers_[rank]) return channel->cut();
  workers_[rank] = std::move(channel);
  if (lost_) return tell_of_loss(*workers_[rank]);
  workers_[rank]->read_into(std::make_shared<Port>(*this, rank));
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
  shelves_.received_bytes += std::ssize(*payload);
  if (!wire::Request_Kind_IsValid(request.kind()) || request.kind() == Request::UNKNOWN) {
    throw Failure("it sent an unknown request");
  }
  if (lost_) return;
  if (request.kind() >= Request::PUT) return serve_store(worker, request, payload);
  contribute(worker, request, std::move(payload));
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
  std::vector<std::vector<std::byte>>& rows = shelves_.parts[request.part()];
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
  workers_[worker]->send(header.SerializeAsString(),
                         payload ? Payload{*payload, payload} : Payload());
}

// No collective can finish now, and the others should not wait to find that out.
void Server::lose(int worker) {
  if (lost_) return;
  lost_ = worker;
  for (const SharedChannel& other : workers_) {
    if (other) tell_of_loss(*other);
  }
}

void Server::tell_of_loss(Channel& channel) const {
  wire::Reply header;
  header.mutable_ending()->set_worker(lost_.value_or(0));
  channel.send(header.SerializeAsString(), {});
}

}  // namespace trainerd
