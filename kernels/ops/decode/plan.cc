// Decode: the result's shape comes from the file's header, which the caller has read.
#include <optional>

#include "kernels/core/status_macros.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const DecodeOp& op, Inputs inputs, Builder& builder) {
  using Format = ImageOp::Format;
  // Stands in for a file that has not been read, with the size that pipelines are checked at.
  constexpr PictureHeader kStandIn{PictureHeader::Format::kUnread, 1, 120, 120, 0};

  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "the file"));
  if (op.target != Format::kRgb && op.target != Format::kBgr && op.target != Format::kGray) {
    return Invalid("target is a YUV format or has alpha, expected RGB, BGR or GRAY");
  }
  if (op.max_pixels < 0) return Invalid("max_pixels is ", op.max_pixels, ", expected 0 or more");
  const Value& file = inputs[0];
  if (file.dtype() != DType::kUInt8 || file.rank() != 1) {
    return Invalid("the file is ", ToString(file.type), ", expected uint8 with one axis");
  }
  const ProgramInput* source = builder.first_input();
  if (source == nullptr || source->derivation) {
    return Invalid("the file is a step's result, expected an input of the request");
  }
  if (!IsDense(file.shape(), file.strides)) {
    return Invalid("the file's stride is ", file.strides[0], ", expected 1");
  }

  const PictureHeader header = source->picture.value_or(kStandIn);
  const int64_t pixels = int64_t{header.height} * header.width;
  if (source->picture && op.max_pixels != 0 && pixels > op.max_pixels) {
    return Invalid("the picture is ", header.width, " wide and ", header.height, " high, which is ",
                   pixels, " pixels, expected at most max_pixels, ", op.max_pixels);
  }
  Dims shape =
      header.IsSideways() ? Dims{header.width, header.height} : Dims{header.height, header.width};
  const int channels = op.target == Format::kGray ? 1 : 3;
  if (channels > 1) shape.push_back(channels);
  TM_ASSIGN_OR_RETURN(const Value picture, builder.NewTensor({DType::kUInt8, shape}));
  builder.Emit(KernelKind::kDecode, {file.start}, {picture.start}).decode = {
      .header = header,
      .file_bytes = file.shape()[0],
      .channels = channels,
      .blue_first = op.target == Format::kBgr,
  };
  return Values{picture};
}

// No device is measured by this kernel, so its effort is in bytes that a core could copy meanwhile.
Cost CostOf(const DecodePlan& plan, const Kernel& /*kernel*/) {
  constexpr double kPerPixel = 12;
  constexpr double kPerFileByte = 48;
  const double pixels = static_cast<double>(plan.header.height) * plan.header.width;
  const auto file_bytes = static_cast<double>(plan.file_bytes);
  const auto coefficient_bytes = static_cast<double>(plan.header.coefficient_bytes);
  return {.bytes = file_bytes + static_cast<double>(plan.OutputBytes(0)) + 2 * coefficient_bytes,
          .from_data = kPerPixel * pixels + kPerFileByte * file_bytes + 8 * coefficient_bytes};
}

// A probe's inputs are random numbers, which make no file.
std::optional<Probe> ProbeOf(Tag<DecodePlan>, int64_t /*bytes*/) { return std::nullopt; }

}  // namespace tensormill::plan
