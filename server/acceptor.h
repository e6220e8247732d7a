// Accepts connections on a thread of its own. gRPC's own listeners stop for good at the first lack
// of descriptors, and do not tell who is calling.
#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "server/listeners.h"
#include "server/memory/file.h"

namespace tensormill {

// While descriptors are short, callers wait in the listeners' queues. The last few are never given
// to connections, so that segments, scrapes and saves still have some.
class Acceptor {
 public:
  // Takes over the connection's descriptor, which does not block.
  using OnConnection = std::function<void(const Listener& listener, int descriptor)>;

  Acceptor(std::vector<Listener> listeners, OnConnection on_connection);

 private:
  void Accept(const std::stop_token& stop);

  const std::vector<Listener> listeners_;
  const OnConnection on_connection_;
  const File stopped_;  // an eventfd
  std::jthread thread_;
};

}  // namespace tensormill
