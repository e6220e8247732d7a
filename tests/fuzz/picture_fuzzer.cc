// Any bytes as a file to decode. If it is accepted, every pixel must have been written. It is also
// run by the plan of the file before it, as if a client had changed its memory in mid-request.
#include <cstdlib>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/plan/program.h"

namespace tensormill::fuzz {

// Nothing if the file is refused.
std::vector<uint8_t> Decoded(std::span<const std::byte> file, const PictureHeader& header,
                             uint8_t poison) {
  using Format = ImageOp::Format;
  static const std::unique_ptr<Backend> kCpu = cpu::MakeBackend({});
  constexpr Format kTargets[] = {Format::kRgb, Format::kBgr, Format::kGray};
  const ProgramInput input{.type = {DType::kUInt8, {std::ssize(file)}}, .picture = header};
  const Step step{DecodeOp{.target = kTargets[file.size() % 3], .max_pixels = 1 << 16}};
  absl::StatusOr<Program> program = Compile({&input, 1}, {&step, 1}, {});
  if (!program.ok()) return {};

  std::vector<uint8_t> picture(program->outputs[0].type.bytes(), poison);
  program->buffers[0].data = const_cast<std::byte*>(file.data());
  program->buffers[program->outputs[0].buffer].data = picture.data();
  void* workspace = nullptr;
  if (posix_memalign(&workspace, 64, kCpu->WorkspaceBytes(program->kernels)) != 0) std::abort();
  const char* name = nullptr;
  Job job = program->MakeJob(&name);
  job.workspace = workspace;
  const JobReport report = kCpu->Run(job);
  std::free(workspace);
  if (report.outcome == Outcome::kDone) return picture;
  if (!absl::IsInvalidArgument(program->Explain(report))) std::abort();
  return {};
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  static std::optional<PictureHeader> earlier;
  const std::span file(data, size);
  if (earlier) Decoded(file, *earlier, 0);
  const absl::StatusOr<PictureHeader> header = ReadPictureHeader(file);
  if (!header.ok()) return 0;
  earlier = *header;
  if (Decoded(file, *header, 0) != Decoded(file, *header, 0xFF)) std::abort();
  return 0;
}

}  // namespace tensormill::fuzz
