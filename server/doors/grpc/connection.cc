#include "server/doors/grpc/connection.h"

#include <sys/ioctl.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tensormill::grpc_door {

std::string Connection::NameOf(int descriptor) { return absl::StrCat("fd:", descriptor); }

Connection::Connection(const grpc::ServerContext& context) : name_(context.peer()) {
  absl::string_view number = name_;
  if (!absl::ConsumePrefix(&number, "fd:") || !absl::SimpleAtoi(number, &descriptor_))
    descriptor_ = -1;
}

int64_t Connection::UnreadBytes() const {
  int bytes = 0;
  return ioctl(descriptor_, FIONREAD, &bytes) == 0 ? bytes : 0;
}

}  // namespace tensormill::grpc_door
