#include "server/networks/worker/session.h"

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "kernels/core/tensor.h"
#include "kernels/core/text.h"
#include "server/networks/channel.h"
#include "server/networks/options.h"

namespace tensormill::networks {
namespace {

// In DType's order.
constexpr ONNXTensorElementDataType kElementTypes[kDTypeCount] = {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,     ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,   ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,   ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
};

// Nothing if the server has no such tensors.
std::optional<wire::Tensor> ToWire(const auto& info) {
  const auto* type = std::ranges::find(kElementTypes, info.GetElementType());
  if (type == std::end(kElementTypes) || info.GetDimensionsCount() > kMaxRank) return std::nullopt;
  wire::Tensor tensor;
  tensor.set_dtype(type - kElementTypes);
  for (const int64_t size : info.GetShape()) tensor.add_shape(size);
  return tensor;
}

std::optional<wire::Tensor> Declared(const char* name, const Ort::TypeInfo& type) {
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const auto info = type.GetTensorTypeAndShapeInfo();
  std::optional<wire::Tensor> tensor = ToWire(info);
  if (!tensor) return tensor;
  tensor->set_name(name);
  std::vector<const char*> axis_names(tensor->shape_size());
  info.GetSymbolicDimensions(axis_names.data(), axis_names.size());
  for (const char* axis_name : axis_names) tensor->add_axis_names(axis_name);
  return tensor;
}

int64_t BytesOf(const wire::Tensor& tensor) {
  return TensorType{static_cast<DType>(tensor.dtype()),
                    Dims(tensor.shape().begin(), tensor.shape().end())}
      .bytes();
}

void AddProvider(const std::string& device, Ort::SessionOptions& options) {
  if (device == "vulkan") {
    options.AppendExecutionProvider("WebGPU", {});
  } else if (device == "cuda") {
    options.AppendExecutionProvider_CUDA({});
  } else if (device == "migraphx") {
    options.AppendExecutionProvider("MIGraphX", {});
  } else if (device == "openvino") {
    options.AppendExecutionProvider_OpenVINO_V2({{"device_type", "GPU"}});
  }
}

Ort::SessionOptions OptionsFor(const wire::Load& load) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(load.threads());
  // Its threads then spin within a run, and not between runs.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  options.AddConfigEntry("session.load_model_format", "ONNX");
  // This version of the API tells where the nodes went only in its log.
  if (load.device() != kCpu) options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_VERBOSE);
  AddProvider(load.device(), options);
  return options;
}

}  // namespace

void OpenRuntime(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  void* entry = handle != nullptr ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) throw std::runtime_error(absl::StrCat("ONNX Runtime: ", dlerror()));
  const OrtApi* api = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION);
  if (api == nullptr) throw std::runtime_error(library + " is too old a version of ONNX Runtime");
  Ort::InitApi(api);
}

Session::Session(const wire::Load& load, std::string_view model, wire::Reply& reply)
    : environment_(*new Ort::Env(
          ORT_LOGGING_LEVEL_ERROR, "tensormill",
          [](void* self, OrtLoggingLevel level, const char* /*category*/, const char* /*id*/,
             const char* /*location*/,
             const char* message) { static_cast<Session*>(self)->Log(level, message); },
          this)) {
  environment_.DisableTelemetryEvents();
  run_options_.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  const Ort::SessionOptions options = OptionsFor(load);
  session_ = model.empty() ? Ort::Session(environment_, load.path().c_str(), options)
                           : Ort::Session(environment_, model.data(), model.size(), options);
  if (load.device() != kCpu) {
    if (other_nodes_ == 0) throw std::runtime_error("ONNX Runtime put none of its nodes there");
    reply.set_remark(absl::StrCat("; ", cpu_nodes_, " of its ", cpu_nodes_ + other_nodes_,
                                  " nodes stay on the CPU"));
  }
  Describe(reply);
}

void Session::Log(OrtLoggingLevel level, std::string_view message) {
  constexpr std::string_view kCount = "]. Number of nodes: ";
  const size_t count = message.find(kCount);
  if (level != ORT_LOGGING_LEVEL_VERBOSE || count == std::string_view::npos) return;
  if (!message.starts_with(" All nodes placed on [") &&
      !message.starts_with(" Node(s) placed on [")) {
    return;
  }
  (message.substr(0, count).ends_with("[CPUExecutionProvider") ? cpu_nodes_ : other_nodes_) +=
      std::stoi(std::string(message.substr(count + kCount.size())));
}

void Session::Describe(wire::Reply& reply) {
  constexpr const char* kServed = "a tensor of numbers with at most 8 axes";
  const Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session_.GetInputCount(); ++i) {
    const char* name = names_.emplace_back(session_.GetInputNameAllocated(i, allocator)).get();
    const std::optional<wire::Tensor> input = Declared(name, session_.GetInputTypeInfo(i));
    if (!input) throw std::runtime_error(absl::StrCat("input ", Quoted(name), " is not ", kServed));
    input_names_.push_back(name);
    *reply.add_inputs() = *input;
  }
  for (size_t i = 0; i < session_.GetOutputCount(); ++i) {
    const char* name = names_.emplace_back(session_.GetOutputNameAllocated(i, allocator)).get();
    if (const std::optional<wire::Tensor> output = Declared(name, session_.GetOutputTypeInfo(i))) {
      output_names_.push_back(name);
      *reply.add_outputs() = *output;
    } else {
      absl::StrAppend(reply.mutable_remark(), "; output ", Quoted(name),
                      " is left out, since it is not ", kServed);
    }
  }
  if (input_names_.empty()) throw std::runtime_error("it has no inputs, expected at least one");
  if (output_names_.empty()) throw std::runtime_error(absl::StrCat("no output is ", kServed));
}

void Session::Run(const wire::Run& run, std::span<std::byte> buffer, wire::Reply& reply) {
  run_options_.UnsetTerminate();
  std::vector<Ort::Value> inputs;
  inputs.reserve(run.inputs_size());
  for (const wire::Tensor& input : run.inputs()) {
    inputs.push_back(Ort::Value::CreateTensor(host_, buffer.data() + input.offset(), BytesOf(input),
                                              input.shape().data(), input.shape_size(),
                                              kElementTypes[input.dtype()]));
  }
  const std::vector<Ort::Value> outputs =
      session_.Run(run_options_, input_names_.data(), inputs.data(), inputs.size(),
                   output_names_.data(), output_names_.size());
  int64_t offset = run.outputs_offset();
  for (const Ort::Value& output : outputs) {
    std::optional<wire::Tensor> tensor = ToWire(output.GetTensorTypeAndShapeInfo());
    if (!tensor) throw std::runtime_error("an output has over 8 axes");
    const int64_t bytes = BytesOf(*tensor);
    if (bytes > std::ssize(buffer) - offset) {
      throw std::runtime_error("its inputs and outputs are larger than --network-limit");
    }
    std::copy_n(static_cast<const std::byte*>(output.GetTensorRawData()), bytes,
                buffer.data() + offset);
    tensor->set_offset(offset);
    offset = AlignInBuffer(offset + bytes);
    *reply.add_outputs() = *std::move(tensor);
  }
}

}  // namespace tensormill::networks
