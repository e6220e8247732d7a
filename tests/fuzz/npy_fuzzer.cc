// Any bytes as a .npy, .npz or .safetensors file. A file and a pipe must give the same tensor,
// which must survive being written and read again.
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cpp/cli/formats.h"
#include "client/cpp/cli/npy.h"
#include "client/cpp/cli/png_writer.h"
#include "client/cpp/cli/safetensors.h"

namespace tensormill::fuzz {

using Name = std::optional<std::string>;
using Tensor = absl::StatusOr<cli::FileTensor>;

void Require(bool holds) {
  if (!holds) std::abort();
}

Tensor ReadDescriptor(int descriptor, const Name& name) {
  cli::InputFile file = cli::InputFile::Open(absl::StrCat("/proc/self/fd/", descriptor)).value();
  return cli::ReadTensor(file, name, nullptr);
}

Tensor FromFile(std::string_view bytes, const Name& name) {
  static const int kFile = memfd_create("tensors", 0);
  Require(ftruncate(kFile, 0) == 0 &&
          pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return ReadDescriptor(kFile, name);
}

// Of at most PIPE_BUF bytes, which a pipe takes with no reader.
Tensor FromPipe(std::string_view bytes, const Name& name) {
  int ends[2];
  Require(pipe(ends) == 0 && write(ends[1], bytes.data(), bytes.size()) == std::ssize(bytes));
  close(ends[1]);
  Tensor tensor = ReadDescriptor(ends[0], name);
  close(ends[0]);
  return tensor;
}

std::string Elements(const client::Array& array) {
  if (array.type().bytes() == 0) return "";
  return {static_cast<const char*>(array.data()), static_cast<size_t>(array.type().bytes())};
}

void RequireSame(const Tensor& tensor, const client::Array& array) {
  Require(tensor.ok() && tensor->stored.type() == array.type() &&
          Elements(tensor->stored) == Elements(array));
}

void WriteAndRead(const client::Array& array) {
  if (array.dtype() != DType::kBFloat16) {
    RequireSame(FromFile(cli::NpyHeader(array.type()).value() + Elements(array), {}), array);
  }
  RequireSame(FromFile(cli::EncodeSafetensors({{"y", &array}}).start + Elements(array), "y"),
              array);
  Require(cli::EncodePng(array, false).ok() == cli::CheckPngHolds(array.type()).ok());
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view bytes(data, size);
  for (const Name& name : {Name(), Name("x")}) {
    const Tensor tensor = FromFile(bytes, name);
    if (!tensor.ok()) continue;
    if (size <= PIPE_BUF) RequireSame(FromPipe(bytes, name), tensor->stored);
    WriteAndRead(tensor->stored);
    break;
  }
  return 0;
}

}  // namespace tensormill::fuzz
