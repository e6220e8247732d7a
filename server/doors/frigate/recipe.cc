#include "server/doors/frigate/recipe.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::frigate {
namespace {

// A header does not name its layout, but only one of these has the batch and the colours in place.
constexpr std::array<std::string_view, 4> kLayouts = {"nhwc", "nchw", "hwnc", "hwcn"};

absl::StatusOr<std::string_view> LayoutOf(const Dims& shape) {
  for (const std::string_view layout : kLayouts) {
    if (shape[layout.find('n')] == 1 && shape[layout.find('c')] == 3) return layout;
  }
  return Invalid("shape is ", ToString(shape),
                 ", expected one picture of three channels as nhwc, nchw, hwnc or hwcn");
}

// The step that brings a crop to what the network takes, or none if it is that already.
absl::StatusOr<std::optional<ReorderOp>> Adapt(const TensorType& crop, std::string_view layout,
                                               const DeclaredTensor& input) {
  const TensorType& wanted = input.type;
  const auto refuse = [&](const char* advice) {
    return Invalid("the crop is ", ToString(crop), ", and the network's input ", Quoted(input.name),
                   " is ", ToString(wanted), "; in Frigate's `model`, set ", advice);
  };
  // Nothing tells whether a network wants its floats from 0 to 1 or from 0 to 255.
  if (wanted.dtype != crop.dtype && !(IsFloat(wanted.dtype) && IsFloat(crop.dtype))) {
    return refuse(IsFloat(wanted.dtype) ? "input_dtype to float or float_denorm"
                                        : "input_dtype to int");
  }
  if (wanted.rank() == 0 || Fits({wanted.dtype, crop.shape}, wanted)) {
    if (wanted.dtype == crop.dtype) return std::nullopt;
    return ReorderOp{.dtype = wanted.dtype};
  }
  for (const std::string_view target : kLayouts) {
    Dims axes;
    Dims shape;
    for (const char axis : target) {
      shape.push_back(crop.shape[axes.emplace_back(static_cast<int64_t>(layout.find(axis)))]);
    }
    if (!Fits({wanted.dtype, shape}, wanted)) continue;
    return ReorderOp{.arrange = ReorderOp::Permute{axes}, .dtype = wanted.dtype};
  }
  return refuse("the network's width and height");
}

// `request`, followed by what `writer` has.
Request Extended(Request request, const StepWriter& writer) {
  request.inputs.insert(request.inputs.end(), writer.constants().begin(), writer.constants().end());
  std::vector<Step> steps(request.steps.list().begin(), request.steps.list().end());
  steps.insert(steps.end(), writer.steps().begin(), writer.steps().end());
  request.steps = Steps(std::move(steps));
  return request;
}

}  // namespace

absl::StatusOr<Recipe> Recipe::Make(const CropKind& kind, const std::string& name,
                                    const std::shared_ptr<Network>& network, BufferPool& pool) {
  const Dims& shape = kind.type.shape;
  TM_ASSIGN_OR_RETURN(const std::string_view layout, LayoutOf(shape));
  const CropSize size{shape[layout.find('h')], shape[layout.find('w')]};

  const bool takes_sizes = kind.model_type == ModelType::kDFine;
  const std::span<const DeclaredTensor> declared = network->inputs();
  const auto pictures =
      takes_sizes ? std::ranges::find(declared, "images", &DeclaredTensor::name) : declared.begin();
  if (declared.size() != (takes_sizes ? 2 : 1) || pictures == declared.end()) {
    return Invalid("model_type ", NameOf(kind.model_type), ": the network has ", declared.size(),
                   declared.size() == 1 ? " input" : " inputs", ", expected ",
                   takes_sizes ? R"("images" and "orig_target_sizes")" : "one");
  }
  TM_ASSIGN_OR_RETURN(const std::optional<ReorderOp> adapter, Adapt(kind.type, layout, *pictures));

  StepWriter writer("feed", pool);
  std::vector<std::string> inputs = {adapter ? writer.Add(*adapter, {"crop"}) : "crop"};
  ModelOp model{.name = name, .network = network};
  if (takes_sizes) {
    const std::vector<float> sizes = {static_cast<float>(size.height),
                                      static_cast<float>(size.width)};
    inputs.push_back(writer.Cast(writer.Constant({1, 2}, sizes), DType::kInt64));
    model.input_names = {"images", "orig_target_sizes"};
  }
  writer.Add(std::move(model), std::move(inputs), network->outputs().size());
  TM_RETURN_IF_ERROR(writer.status());
  return Recipe(kind, size, Extended({.inputs = {{.name = "crop", .type = kind.type}}}, writer));
}

Request Recipe::RequestFor(InlineData crop) const {
  Request request = whole_ ? *whole_ : network_alone_;
  request.inputs.front().source = std::move(crop);
  return request;
}

absl::StatusOr<Request> Recipe::Learn(std::vector<Result::Output> outputs, BufferPool& pool) {
  std::vector<Head> heads;
  Request given;
  for (Result::Output& output : outputs) {
    heads.push_back({output.name, output.type});
    given.inputs.push_back({.name = output.name,
                            .type = output.type,
                            .source = std::make_shared<const Block>(std::move(output.data))});
  }
  StepWriter writer("decode", pool);
  TM_RETURN_IF_ERROR(WriteDecoder(kind_.model_type, size_, heads, writer));
  const Output rows{.expected = TensorType{DType::kFloat32, {kRows, kColumns}}};
  whole_ = Extended(network_alone_, writer);
  whole_->outputs = given.outputs = {rows};
  return Extended(std::move(given), writer);
}

}  // namespace tensormill::frigate
