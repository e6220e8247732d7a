// The threads that serve a completion queue.
//
// With several threads waiting on one queue, gRPC wakes another for each event, which costs more
// than a small request does. So one thread is on duty and the others sleep, until it hands over to
// do something long, or has more events than one core can take.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "grpcpp/completion_queue.h"

namespace tensormill::rpc {

class Pollers {
 public:
  using Handler = void (*)(void* tag, bool ok);

  Pollers(grpc::CompletionQueue& queue, Handler handler, int threads);
  // Shuts the queue down, and handles what is left in it.
  ~Pollers();

  // The calling thread will be busy for a while. Does nothing unless it is on duty.
  static void HandOver();

  // Calls in another thread if those on duty have been stuck since the last call, and sends one
  // home if several are idle.
  void Tick();

 private:
  void Poll();
  void Resize(int change);

  grpc::CompletionQueue& queue_;
  const Handler handler_;
  const int thread_count_;
  std::mutex mutex_;
  std::condition_variable vacancy_;
  int on_duty_ = 0;  // guarded by mutex_
  int wanted_ = 1;   // guarded by mutex_
  std::atomic<int> listening_ = 0;
  std::atomic<bool> progressed_ = true;
  std::vector<std::jthread> threads_;
};

}  // namespace tensormill::rpc
