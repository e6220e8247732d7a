// Hands work to the door's thread, which alone touches the socket and the door's state.
#pragma once

#include <sys/eventfd.h>

#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "kernels/core/mutex.h"
#include "server/memory/file.h"

namespace tensormill::frigate {

// Thread-safe.
class Mailbox {
 public:
  using Letter = absl::AnyInvocable<void()>;

  void Post(Letter letter) {
    {
      const MutexLock lock(mutex_);
      letters_.push_back(std::move(letter));
    }
    eventfd_write(bell_.descriptor(), 1);
  }

  // Runs what has been posted.
  void Deliver() {
    eventfd_t rings = 0;
    if (eventfd_read(bell_.descriptor(), &rings) != 0) return;
    std::vector<Letter> letters;
    {
      const MutexLock lock(mutex_);
      letters.swap(letters_);
    }
    for (Letter& letter : letters) letter();
  }

  // Readable while there is something to deliver.
  int descriptor() const { return bell_.descriptor(); }

 private:
  const File bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  Mutex mutex_;
  std::vector<Letter> letters_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::frigate
