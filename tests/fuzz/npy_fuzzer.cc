// Any bytes as a .npy file. One that is accepted must survive being written and read again.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cpp/cli/npy.h"

namespace tensormill::fuzz {

absl::StatusOr<cli::NpyArray> Read(std::string_view bytes) {
  static const int kFile = memfd_create("npy", 0);
  if (ftruncate(kFile, 0) != 0 ||
      pwrite(kFile, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  return cli::ReadNpy(absl::StrCat("/proc/self/fd/", kFile), nullptr);
}

std::string Elements(const client::Array& array) {
  if (array.type().bytes() == 0) return "";
  return {static_cast<const char*>(array.data()), static_cast<size_t>(array.type().bytes())};
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const absl::StatusOr<cli::NpyArray> first = Read({data, size});
  if (!first.ok()) return 0;
  const client::Array& array = first->stored;
  const absl::StatusOr<cli::NpyArray> second =
      Read(cli::NpyHeader(array.type()).value() + Elements(array));
  if (!second.ok() || second->stored.type() != array.type() ||
      Elements(second->stored) != Elements(array)) {
    std::abort();
  }
  return 0;
}

}  // namespace tensormill::fuzz
