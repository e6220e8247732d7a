#include "server/doors/direct/door.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <system_error>
#include <utility>

#include "server/doors/direct/connection.h"

namespace tensormill::direct {

Door::Door(service::Service& service, int cores, std::function<void(int)> other_protocol)
    : service_(service),
      spinner_(service.engine(), cores),
      other_protocol_(std::move(other_protocol)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stopped_(eventfd(0, EFD_CLOEXEC)),
      watcher_([this](const std::stop_token& stop) { Watch(stop); }) {}

Door::~Door() {
  Close();
  const MutexLock lock(mutex_);
  ForEachConnection(&Connection::Abort);
  while (!served_.empty()) emptied_.Wait(mutex_);
}

void Door::Close() {
  watcher_ = {};
  const MutexLock lock(mutex_);
  silent_.clear();
  ForEachConnection(&Connection::Cancel);
}

void Door::ForEachConnection(void (Connection::*action)()) {
  for (const auto& [id, served] : served_) {
    if (const std::shared_ptr<Connection> connection = served.lock()) ((*connection).*action)();
  }
}

void Door::Arm(int operation, int descriptor, uint64_t id, uint32_t events) const {
  epoll_event event{.events = events | EPOLLONESHOT, .data = {.u64 = id}};
  epoll_ctl(epoll_.descriptor(), operation, descriptor, &event);
}

void Door::Adopt(int descriptor) {
  const MutexLock lock(mutex_);
  silent_.emplace(++last_id_, descriptor);
  Arm(EPOLL_CTL_ADD, descriptor, last_id_, EPOLLIN);
}

void Door::Watch(const std::stop_token& stop) {
  Arm(EPOLL_CTL_ADD, stopped_.descriptor(), 0, EPOLLIN);
  const std::stop_callback wake(stop, [this] { eventfd_write(stopped_.descriptor(), 1); });
  for (epoll_event event{}; !stop.stop_requested();) {
    if (epoll_wait(epoll_.descriptor(), &event, 1, -1) == 1) OnEvent(event.data.u64);
  }
}

void Door::OnEvent(uint64_t id) {
  mutex_.Lock();
  auto silent = silent_.extract(id);
  const auto served = served_.find(id);
  const std::shared_ptr<Connection> connection =
      served != served_.end() ? served->second.lock() : nullptr;
  mutex_.Unlock();
  if (silent) return Identify(id, std::move(silent.mapped()));
  if (connection != nullptr) connection->Cancel();
}

void Door::Identify(uint64_t id, File socket) {
  char first = 0;
  if (recv(socket.descriptor(), &first, 1, MSG_PEEK) != 1) return;
  if (first == kGreeting.front()) return Start(id, std::move(socket));
  Arm(EPOLL_CTL_DEL, socket.descriptor(), id, 0);
  other_protocol_(socket.Release());
}

void Door::Start(uint64_t id, File socket) {
  const auto connection = std::make_shared<Connection>(std::move(socket), service_, spinner_);
  auto registration = service_.engine().admission().Register(connection, /*streaming=*/true);
  if (!registration.ok()) return connection->Refuse(registration.status());
  Arm(EPOLL_CTL_MOD, connection->descriptor(), id, EPOLLRDHUP);
  const MutexLock lock(mutex_);
  try {
    std::thread([this, id, connection = connection,
                 registration = *std::move(registration)]() mutable {
      pthread_setname_np(pthread_self(), "tensormill-call");
      connection->Serve();
      connection.reset();
      registration.reset();
      const MutexLock relock(mutex_);
      served_.erase(id);
      if (served_.empty()) emptied_.NotifyAll();
    }).detach();
    served_.emplace(id, connection);
  } catch (const std::system_error&) {
    connection->Refuse(absl::ResourceExhaustedError("the server cannot start another thread"));
  }
}

}  // namespace tensormill::direct
