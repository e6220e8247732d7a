// The threads that serve a completion queue.
//
// With several threads waiting on one queue, gRPC wakes another for each event, which costs more
// than a small request does. So one thread is on duty and the others sleep, until it hands over to
// do something long, or has more events than one core can take.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "kernels/core/mutex.h"

namespace tensormill::grpc_door {

class Pollers {
 public:
  struct Event {
    void* tag;
    bool ok;
  };
  // Blocks until there is an event. False once the queue has been shut down and is empty.
  using Next = std::function<bool(Event&)>;
  using Handler = std::function<void(Event)>;

  // The destructor waits for the queue's end.
  Pollers(Next next, Handler handler, int threads);

  // The calling thread will be busy for a while. Does nothing unless it is on duty.
  static void HandOver();

  // Calls in another thread if those on duty have been stuck since the last call, and lets one
  // sleep if several are idle.
  void Tick();

 private:
  void Poll();
  void Resize(int change);

  const Next next_;
  const Handler handler_;
  const int thread_count_;
  Mutex mutex_;
  CondVar vacancy_;
  int on_duty_ TM_GUARDED_BY(mutex_) = 0;
  int wanted_ TM_GUARDED_BY(mutex_) = 1;
  std::atomic<int> listening_ = 0;
  std::atomic<bool> progressed_ = true;
  std::vector<std::jthread> threads_;
};

}  // namespace tensormill::grpc_door
