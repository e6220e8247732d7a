// The direct door, which docs/direct.md specifies. Each connection has a thread, since a thread
// that sleeps in a read is the quickest to wake. One more watches all of them, and cancels the
// request of a caller that has left.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "kernels/core/mutex.h"
#include "server/doors/direct/spinner.h"
#include "server/memory/file.h"
#include "server/service/service.h"

namespace tensormill::direct {

class Connection;

class Door {
 public:
  // `other_protocol` takes over the descriptor of each connection that does not begin as ours do.
  Door(service::Service& service, int cores, std::function<void(int descriptor)> other_protocol);
  // Ends the connections, and waits for their threads.
  ~Door();

  // Cancels the requests that are left. No connection is served or passed on after this.
  void Close();

  // Takes over a Unix connection, which does not block. Thread-safe.
  void Adopt(int descriptor);

 private:
  void Watch(const std::stop_token& stop);
  void Arm(int operation, int descriptor, uint64_t id, uint32_t events) const;
  void OnEvent(uint64_t id);
  void ForEachConnection(void (Connection::*action)()) TM_REQUIRES(mutex_);
  void Identify(uint64_t id, File socket);
  void Start(uint64_t id, File socket);

  service::Service& service_;
  Spinner spinner_;
  const std::function<void(int)> other_protocol_;
  const File epoll_;
  const File stopped_;  // an eventfd

  Mutex mutex_;
  CondVar emptied_;
  uint64_t last_id_ TM_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, File> silent_ TM_GUARDED_BY(mutex_);  // that have sent nothing yet
  std::map<uint64_t, std::weak_ptr<Connection>> served_ TM_GUARDED_BY(mutex_);
  std::jthread watcher_;
};

}  // namespace tensormill::direct
