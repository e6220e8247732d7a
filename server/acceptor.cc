#include "server/acceptor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>

#include "server/host.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

// A new descriptor is the lowest that is free, so its number tells how many are open at least.
bool HasSpareDescriptors(const File& any) {
  constexpr int kKeptDescriptors = 32;
  const File probe(fcntl(any.descriptor(), F_DUPFD_CLOEXEC, 0));
  return probe.is_open() && probe.descriptor() < MaxOpenFiles() - kKeptDescriptors;
}

}  // namespace

Acceptor::Acceptor(std::vector<Listener> listeners)
    : listeners_(std::move(listeners)),
      stopped_(eventfd(0, EFD_CLOEXEC)),
      thread_([this](const std::stop_token& stop) { Accept(stop); }) {}

void Acceptor::Accept(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(stopped_.descriptor(), 1); });
  std::vector<pollfd> watched;
  std::vector<const Listener*> owners;
  for (const Listener& listener : listeners_) {
    for (const File& socket : listener.sockets) {
      watched.push_back({.fd = socket.descriptor(), .events = POLLIN});
      owners.push_back(&listener);
    }
  }
  watched.push_back({.fd = stopped_.descriptor(), .events = POLLIN});

  std::chrono::steady_clock::time_point next_warning;
  while (!stop.stop_requested()) {
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    for (size_t i = 0; i < owners.size(); ++i) {
      if (watched[i].revents == 0) continue;
      if (owners[i]->may_use_reserve || HasSpareDescriptors(stopped_)) {
        const int accepted = accept4(watched[i].fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted >= 0) owners[i]->adopt(accepted);
        if (accepted >= 0 || errno == EAGAIN || errno == ECONNABORTED) continue;
      }
      if (const auto now = std::chrono::steady_clock::now(); now >= next_warning) {
        next_warning = now + std::chrono::minutes(1);
        spdlog::warn("new callers must wait: the limit is {} open files", MaxOpenFiles());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
}

}  // namespace tensormill
