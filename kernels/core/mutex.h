// The standard mutex, with the annotations that let Clang check who holds it. absl::Mutex has them
// too, but ThreadSanitizer cannot see into Debian's build of it, and GPU modules do without Abseil.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#ifdef __clang__
#define TM_ANNOTATION(attribute) __attribute__((attribute))
#else
#define TM_ANNOTATION(attribute)
#endif

#define TM_GUARDED_BY(mutex) TM_ANNOTATION(guarded_by(mutex))
#define TM_REQUIRES(...) TM_ANNOTATION(requires_capability(__VA_ARGS__))
#define TM_EXCLUDES(...) TM_ANNOTATION(locks_excluded(__VA_ARGS__))

namespace tensormill {

class TM_ANNOTATION(capability("mutex")) Mutex {
 public:
  void Lock() TM_ANNOTATION(acquire_capability()) { mutex_.lock(); }
  bool TryLock() TM_ANNOTATION(try_acquire_capability(true)) { return mutex_.try_lock(); }
  void Unlock() TM_ANNOTATION(release_capability()) { mutex_.unlock(); }

 private:
  friend class CondVar;
  std::mutex mutex_;
};

class TM_ANNOTATION(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) TM_ANNOTATION(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.Lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() TM_ANNOTATION(release_capability()) { mutex_.Unlock(); }

 private:
  Mutex& mutex_;
};

// A wait may end for no reason, so each stands in a loop, where Clang can check the condition too.
class CondVar {
 public:
  void Wait(Mutex& mutex) TM_REQUIRES(mutex) {
    std::unique_lock held(mutex.mutex_, std::adopt_lock);
    changed_.wait(held);
    held.release();
  }

  // False once the time has come.
  bool WaitUntil(Mutex& mutex, std::chrono::steady_clock::time_point time) TM_REQUIRES(mutex) {
    std::unique_lock held(mutex.mutex_, std::adopt_lock);
    const std::cv_status status = changed_.wait_until(held, time);
    held.release();
    return status == std::cv_status::no_timeout;
  }

  void NotifyOne() { changed_.notify_one(); }
  void NotifyAll() { changed_.notify_all(); }

 private:
  std::condition_variable changed_;
};

}  // namespace tensormill
