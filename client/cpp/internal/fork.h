// Tells what a process made itself from what came to it through fork().
#pragma once

#include <pthread.h>

#include <atomic>

namespace tensormill::client::internal {

// A member of an object whose sockets and locks belong to the process that made it.
class Origin {
 public:
  bool inherited() const { return forks_ != Forks(); }

 private:
  // Unlike getpid(), this needs no system call.
  static int Forks() {
    static std::atomic<int> forks = 0;
    [[maybe_unused]] static const int watched = pthread_atfork(nullptr, nullptr, [] { ++forks; });
    return forks;
  }

  const int forks_ = Forks();
};

}  // namespace tensormill::client::internal
