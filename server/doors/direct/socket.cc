#include "server/doors/direct/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernels/core/status_macros.h"

namespace tensormill::direct {
namespace {

constexpr size_t kBufferBytes = 16 << 10;
constexpr size_t kLargeBufferBytes = 256 << 10;  // only while a large frame is read

absl::Status UnexpectedDescriptor() {
  return Invalid("a descriptor came that no frame is for, expected one with each ATTACH");
}

}  // namespace

Socket::Socket(File file, Admission& admission, Spinner& spinner)
    : file_(std::move(file)), admission_(admission), spinner_(spinner), buffer_(kBufferBytes) {
  fcntl(descriptor(), F_SETFL, 0);  // so that waiting for a frame is one system call
}

Socket::Received Socket::Receive(std::span<char> into, int flags, size_t& bytes) {
  iovec part{into.data(), into.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
  msghdr message{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
  const ssize_t count = recvmsg(descriptor(), &message, flags | MSG_CMSG_CLOEXEC);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Received::kNothingYet;
  if (count <= 0) return Received::kEnd;
  bytes = count;
  const auto keep = [this](int passed) {
    if (descriptor_) status_.Update(UnexpectedDescriptor());
    descriptor_.emplace(passed);
  };
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int passed = -1;
      std::memcpy(&passed, CMSG_DATA(rights) + at, sizeof(passed));
      keep(passed);
    }
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) keep(-1);
  return Received::kBytes;
}

size_t Socket::ReceiveInTime(std::span<char> into) {
  const AdmissionOptions& options = admission_.options();
  const Clock::time_point last_progress = Clock::now();
  while (status_.ok()) {
    size_t bytes = 0;
    const Received received = Receive(into, MSG_DONTWAIT, bytes);
    const Clock::time_point now = Clock::now();
    if (received == Received::kEnd) {
      status_ = absl::CancelledError("the connection ended in the middle of a frame");
    } else if (now - read_start_ > options.read_timeout) {
      status_ = absl::DeadlineExceededError(absl::StrCat(
          "the frame has not arrived within ", options.read_timeout.count(), " s, the limit"));
    } else if (received == Received::kBytes) {
      return bytes;
    } else if (now - last_progress > options.stall && admission_.read_budget().waiting() > 0) {
      status_ = absl::DeadlineExceededError("the frame has stalled while others wait for memory");
    } else {
      pollfd readable{.fd = descriptor(), .events = POLLIN};
      poll(&readable, 1, 100);
    }
  }
  return 0;
}

bool Socket::HasHungUp() const {
  pollfd hangup{.fd = descriptor(), .events = POLLRDHUP};
  return poll(&hangup, 1, 0) > 0;
}

bool Socket::Refill() {
  if (body_bytes_ > std::ssize(buffer_)) buffer_.resize(kLargeBufferBytes);
  unread_ = std::span(buffer_).first(ReceiveInTime(buffer_));
  return !unread_.empty();
}

bool Socket::Read(void* data, size_t bytes) {
  for (std::span into(static_cast<char*>(data), bytes); !into.empty();) {
    size_t count = std::min(into.size(), unread_.size());
    std::copy_n(unread_.data(), count, into.data());
    unread_ = unread_.subspan(count);
    if (count == 0) count = ReceiveInTime(into);
    if (count == 0) return false;
    into = into.subspan(count);
  }
  return true;
}

// It reads no further, so that the descriptor of an ATTACH that was sent ahead stays with its
// frame.
bool Socket::ReadGreeting() {
  char greeting[kGreeting.size()];
  return Read(greeting, sizeof(greeting)) &&
         std::string_view(greeting, sizeof(greeting)) == kGreeting;
}

std::optional<RequestHeader> Socket::ReadHeader() {
  if (unread_.empty()) {
    if (buffer_.size() > kBufferBytes) buffer_ = std::vector<char>(kBufferBytes);
    const Clock::time_point start = Clock::now();
    size_t bytes = 0;
    Received received = Received::kNothingYet;
    spinner_.Spin(last_pause_, [&] {
      return (received = Receive(buffer_, MSG_DONTWAIT, bytes)) != Received::kNothingYet;
    });
    while (received == Received::kNothingYet) received = Receive(buffer_, 0, bytes);
    if (received == Received::kEnd) return std::nullopt;
    unread_ = std::span(buffer_).first(bytes);
    arrival_ = Clock::now();
    last_pause_ = arrival_ - start;
  } else {
    arrival_ = Clock::now();
  }
  read_start_ = arrival_;
  RequestHeader header{};
  if (!ReadHeaderInTime(header)) return std::nullopt;
  return header;
}

bool Socket::ReadHeaderInTime(RequestHeader& header) {
  if (!Read(&header, sizeof(header))) return false;
  body_bytes_ = header.body_bytes;
  return true;
}

bool Socket::ReadBody(void* data, int64_t bytes) {
  if (bytes > body_bytes_) return false;
  body_bytes_ -= bytes;
  return Read(data, bytes);
}

absl::Status Socket::EndFrame() {
  const void* data = nullptr;
  for (int size = 0; Next(&data, &size);) {
  }
  // With bytes left over, it may be for a later frame.
  if (descriptor_ && unread_.empty()) status_.Update(UnexpectedDescriptor());
  return status_;
}

bool Socket::Next(const void** data, int* size) {
  if (body_bytes_ == 0 || (unread_.empty() && !Refill())) return false;
  *data = unread_.data();
  *size = static_cast<int>(std::min(body_bytes_, std::ssize(unread_)));
  BackUp(-*size);
  return true;
}

void Socket::BackUp(int count) {
  unread_ = {unread_.data() - count, unread_.data() + unread_.size()};
  body_bytes_ += count;
  consumed_bytes_ -= count;
}

bool Socket::Skip(int count) {
  const void* data = nullptr;
  for (int size = 0; count > 0; count -= size) {
    if (!Next(&data, &size)) return false;
  }
  BackUp(-count);
  return true;
}

bool Socket::Write(std::string_view prefix, ReplyHeader header, service::WireWriter body) {
  header.body_bytes = static_cast<uint32_t>(body.size());
  absl::InlinedVector<iovec, 8> parts;
  const auto add = [&](const void* data, size_t bytes) {
    if (bytes > 0) parts.push_back({const_cast<void*>(data), bytes});
  };
  add(prefix.data(), prefix.size());
  add(&header, sizeof(header));
  for (const service::WireWriter::Piece& piece : body.pieces()) {
    add(piece.bytes.data(), piece.bytes.size());
    add(piece.block.data(), piece.block_bytes);
  }
  add(body.tail().data(), body.tail().size());

  std::span<iovec> unsent(parts);
  for (int flags = MSG_DONTWAIT; !unsent.empty(); flags = 0) {
    if (flags == 0 && writing_since_.load() == Deadline::kNever) writing_since_ = Clock::now();
    const msghdr message{.msg_iov = unsent.data(), .msg_iovlen = unsent.size()};
    const ssize_t count = sendmsg(descriptor(), &message, flags | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return false;
    size_t sent = std::max<ssize_t>(count, 0);
    for (; !unsent.empty() && sent >= unsent.front().iov_len; unsent = unsent.subspan(1)) {
      sent -= unsent.front().iov_len;
    }
    if (sent > 0)
      unsent[0] = {static_cast<char*>(unsent[0].iov_base) + sent, unsent[0].iov_len - sent};
  }
  writing_since_ = Deadline::kNever;
  return true;
}

}  // namespace tensormill::direct
