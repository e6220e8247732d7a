// Accepts connections on a thread of its own. gRPC's own listeners stop for good at the first lack
// of descriptors, and do not tell who is calling.
#pragma once

#include <thread>
#include <vector>

#include "server/listeners.h"
#include "server/memory/file.h"

namespace tensormill {

// While descriptors are short, callers wait in the listeners' queues. The last few are never given
// to connections, so that segments, scrapes and saves still have some.
class Acceptor {
 public:
  explicit Acceptor(std::vector<Listener> listeners);

 private:
  void Accept(const std::stop_token& stop);

  const std::vector<Listener> listeners_;
  const File stopped_;  // an eventfd
  std::jthread thread_;
};

}  // namespace tensormill
