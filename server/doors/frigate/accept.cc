// libzmq 4.3 aborts the process if accept4 on an ipc socket fails with EMFILE. It survives ENFILE,
// which means much the same, and tries again at once. So this takes the C library's place.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

extern "C" int accept4(int listener, sockaddr* address, socklen_t* length, int flags) {
  const auto accepted = static_cast<int>(syscall(SYS_accept4, listener, address, length, flags));
  if (accepted >= 0 || (errno != EMFILE && errno != ENFILE)) return accepted;
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  errno = ENFILE;
  return -1;
}
