#include "client/cpp/internal/frame_socket.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <set>
#include <system_error>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/time/clock.h"
#include "client/cpp/internal/deadline.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

constexpr size_t kHeaderBytes = sizeof(direct::ReplyHeader);
static_assert(direct::kGreeting.size() == kHeaderBytes);

// A child of fork() closes them all. Otherwise it would keep its parent's connections, and the
// memory that is attached to them, after the parent has gone.
struct OpenSockets {
  Mutex mutex;
  std::set<int> descriptors TM_GUARDED_BY(mutex);
};

OpenSockets& TheOpenSockets();

// The mutex is held across fork(), which Clang's analysis cannot follow.
TM_ANNOTATION(no_thread_safety_analysis) void LockSockets() { TheOpenSockets().mutex.Lock(); }
TM_ANNOTATION(no_thread_safety_analysis) void UnlockSockets() { TheOpenSockets().mutex.Unlock(); }
TM_ANNOTATION(no_thread_safety_analysis) void CloseSocketsInChild() {
  for (const int descriptor : std::exchange(TheOpenSockets().descriptors, {})) close(descriptor);
  UnlockSockets();
}

// Never destroyed, since a static client may outlive it.
OpenSockets& TheOpenSockets() {
  static OpenSockets* const sockets = [] {
    pthread_atfork(LockSockets, UnlockSockets, CloseSocketsInChild);
    return new OpenSockets;
  }();
  return *sockets;
}

int NewSocket() {
  OpenSockets& sockets = TheOpenSockets();
  const MutexLock lock(sockets.mutex);
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor >= 0) sockets.descriptors.insert(descriptor);
  return descriptor;
}

absl::Status Broken(const std::string& address, int error) {
  return absl::UnavailableError(
      absl::StrCat(address, ": ", std::generic_category().message(error)));
}

ssize_t SendSome(int socket, std::span<iovec> parts, int descriptor) {
  msghdr message = {.msg_iov = parts.data(), .msg_iovlen = std::min<size_t>(parts.size(), IOV_MAX)};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  if (descriptor >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof(control);
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

absl::Status ReplyFrame::status() const {
  if (header.code == 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(header.code), {body.get(), header.body_bytes}};
}

absl::StatusOr<std::unique_ptr<FrameSocket>> FrameSocket::Connect(const std::string& address,
                                                                  absl::Time deadline) {
  const std::string path = address.substr(address.find(':') + 1);
  sockaddr_un name = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof(name.sun_path)) {
    return NoServer(address, std::generic_category().message(ENAMETOOLONG));
  }
  path.copy(name.sun_path, path.size());
  const int descriptor = NewSocket();
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open a socket");
  std::unique_ptr<FrameSocket> socket(new FrameSocket(descriptor, address));

  while (true) {
    // This limits the wait for room in the listener's queue. Zero would be no limit.
    const timeval limit = absl::ToTimeval(std::max(deadline - absl::Now(), absl::Microseconds(1)));
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    if (connect(descriptor, reinterpret_cast<sockaddr*>(&name), sizeof(name)) == 0) return socket;
    if (errno == EAGAIN) return TooLate(address);
    if (errno != EINTR) return NoServer(address, std::generic_category().message(errno));
  }
}

size_t FrameSocket::OpenCount() {
  OpenSockets& sockets = TheOpenSockets();
  const MutexLock lock(sockets.mutex);
  return sockets.descriptors.size();
}

FrameSocket::FrameSocket(int descriptor, std::string address)
    : descriptor_(descriptor), address_(std::move(address)) {}

FrameSocket::~FrameSocket() {
  if (origin_.inherited()) return;
  OpenSockets& sockets = TheOpenSockets();
  const MutexLock lock(sockets.mutex);
  sockets.descriptors.erase(descriptor_);
  close(descriptor_);
}

absl::Status FrameSocket::Write(std::span<const std::string_view> pieces, int descriptor,
                                absl::Time deadline, Others others) {
  absl::InlinedVector<iovec, 8> parts;
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) parts.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  std::span<iovec> left(parts.data(), parts.size());
  while (!left.empty() && !ended()) {
    if (const ssize_t result = SendSome(descriptor_, left, descriptor); result >= 0) {
      descriptor = -1;
      auto sent = static_cast<size_t>(result);
      for (; !left.empty() && sent >= left[0].iov_len; left = left.subspan(1)) {
        sent -= left[0].iov_len;
      }
      if (sent > 0) left[0] = {static_cast<char*>(left[0].iov_base) + sent, left[0].iov_len - sent};
    } else if (errno == EAGAIN) {
      Wait(/*to_write=*/true, deadline, others);
    } else if (const int error = errno; error != EINTR) {
      while (TakeIn(MSG_DONTWAIT)) {
      }
      End(Broken(address_, error));
    }
  }
  if (left.empty()) return absl::OkStatus();
  return !replies_.empty() && replies_.back().closing() ? replies_.back().status() : end_;
}

absl::StatusOr<ReplyFrame> FrameSocket::Read(absl::Time deadline, Others others) {
  while (replies_.empty()) {
    if (ended()) return end_;
    if (deadline == absl::InfiniteFuture() && others.empty()) {
      TakeIn(0);
    } else {
      Wait(/*to_write=*/false, deadline, others);
    }
  }
  ReplyFrame reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

bool FrameSocket::IsQuiet() { return !TakeIn(MSG_DONTWAIT) && !ended() && replies_.empty(); }

bool FrameSocket::TakeIn(int flags) {
  if (ended()) return false;
  // The rest of a long body goes straight to its place.
  const size_t missing = partial_bytes_ < kHeaderBytes
                             ? 0
                             : kHeaderBytes + partial_.header.body_bytes - partial_bytes_;
  const bool in_place = missing > buffer_.size();
  const ssize_t bytes =
      in_place
          ? recv(descriptor_, partial_.body.get() + partial_bytes_ - kHeaderBytes, missing, flags)
          : recv(descriptor_, buffer_.data(), buffer_.size(), flags);
  if (bytes == 0) End(absl::UnavailableError(address_ + ": the server closed the connection"));
  if (bytes < 0 && errno != EAGAIN && errno != EINTR) End(Broken(address_, errno));
  if (bytes <= 0) return false;
  if (in_place) partial_bytes_ += bytes;
  SplitFrames({buffer_.data(), in_place ? 0 : static_cast<size_t>(bytes)});
  return true;
}

void FrameSocket::SplitFrames(std::string_view bytes) {
  const auto fill = [&](char* to, size_t room) {
    const size_t count = bytes.copy(to, room);
    bytes.remove_prefix(count);
    partial_bytes_ += count;
    return count == room;
  };
  char* const header = reinterpret_cast<char*>(&partial_.header);
  while (!ended()) {
    if (partial_bytes_ < kHeaderBytes) {
      if (!fill(header + partial_bytes_, kHeaderBytes - partial_bytes_)) return;
      if (!greeted_) {
        greeted_ = std::string_view(header, kHeaderBytes) == direct::kGreeting;
        if (!greeted_) End(Broken(address_, EPROTO));
        partial_bytes_ = 0;
        continue;
      }
      const size_t count = partial_.header.body_bytes / sizeof(uint64_t) + 1;
      const auto words = std::make_shared_for_overwrite<uint64_t[]>(count);
      partial_.body = {words, reinterpret_cast<char*>(words.get())};
    }
    const size_t have = partial_bytes_ - kHeaderBytes;
    if (!fill(partial_.body.get() + have, partial_.header.body_bytes - have)) return;
    partial_bytes_ = 0;
    // It ends with the same status for the requests behind, none of which has run.
    if (partial_.closing())
      End(partial_.header.code == 0 ? Broken(address_, EPROTO) : partial_.status());
    replies_.push_back({partial_.header, std::move(partial_.body)});
  }
}

void FrameSocket::Wait(bool to_write, absl::Time deadline, Others others) {
  absl::InlinedVector<pollfd, 8> watched = {{descriptor_, POLLIN}};
  if (to_write) watched[0].events |= POLLOUT;
  for (const FrameSocket* other : others) {
    watched.push_back({other->ended() ? -1 : other->descriptor_, POLLIN});
  }
  const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
  const int ready = ppoll(watched.data(), watched.size(),
                          deadline == absl::InfiniteFuture() ? nullptr : &left, nullptr);
  if (ready == 0) End(TooLate(address_));
  if (ready < 0 && errno != EINTR) End(Broken(address_, errno));
  for (size_t i = 0; i < watched.size(); ++i) {
    if ((watched[i].revents & ~POLLOUT) != 0) (i == 0 ? this : others[i - 1])->TakeIn(MSG_DONTWAIT);
  }
}

// Shutting down cancels the request that is running.
void FrameSocket::End(absl::Status reason) {
  end_.Update(std::move(reason));
  shutdown(descriptor_, SHUT_RDWR);
}

}  // namespace tensormill::client::internal
