// Reads pipeline files. Each is planned once here, so that a mistake shows before any call.
#include <algorithm>
#include <utility>

#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/plan/program.h"
#include "server/service/convert.h"
#include "server/service/known_fields.h"
#include "server/service/pipeline.h"
#include "server/service/pipeline_migration.h"
#include "tensormill/v1/pipeline.pb.h"

namespace tensormill::service {
namespace {

using google::protobuf::TextFormat;

constexpr uint32_t kFormatVersion = 2;

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int /*column*/, const std::string& message) override {
    status.Update(Invalid(line + 1, ": ", message));
  }

  absl::Status status;
};

// Errors start with a line number.
class Reader {
 public:
  Reader(const Networks& networks, BufferPool& pool) : networks_(networks), pool_(pool) {}

  absl::StatusOr<Pipeline> Read(std::string text) && {
    TM_RETURN_IF_ERROR(Parse(std::move(text)));
    for (const v1::Step& step : file_.steps()) {
      const auto needed = networks_.find(step.model().name());
      if (needed == networks_.end() || needed->second.ok()) continue;
      return Pipeline{.failure = needed->second.status()};
    }
    TM_RETURN_IF_ERROR(ForEach("inputs", file_.inputs(), &Reader::AddInput));
    TM_RETURN_IF_ERROR(ForEach("constants", file_.constants(), &Reader::AddConstant));
    TM_RETURN_IF_ERROR(ForEach("steps", file_.steps(), &Reader::AddStep));
    TM_RETURN_IF_ERROR(ForEach("outputs", file_.outputs(), &Reader::AddOutput));
    if (file_.inputs().empty()) return Invalid("1: there are no inputs, expected at least one");
    if (file_.outputs().empty()) return Invalid("1: there are no outputs, expected at least one");
    TM_RETURN_IF_ERROR(CheckFirstCall());
    pipeline_.steps = Steps(std::move(steps_));
    pipeline_.description = file_.description();
    return std::move(pipeline_);
  }

 private:
  absl::Status Parse(std::string text) {
    if (text.find('\0') != std::string::npos) {
      return Invalid("1: the file is UTF-16 or binary, expected text saved as UTF-8");
    }
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    // With bare carriage returns for line ends, the first comment would run to the file's end.
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    FirstError errors;
    TextFormat::Parser parser;
    parser.RecordErrorsTo(&errors);
    parser.WriteLocationsTo(&locations_);
    parser.ParseFromString(text, &file_);
    // A later format's version explains its unknown fields, so it is looked at first.
    if (file_.format_version() <= kFormatVersion) TM_RETURN_IF_ERROR(errors.status);
    if (file_.format_version() >= 1 && file_.format_version() <= kFormatVersion)
      return absl::OkStatus();
    return Invalid(Line("format_version", -1), ": format_version is ",
                   file_.format_version() == 0 ? "missing" : absl::StrCat(file_.format_version()),
                   ", expected ", kFormatVersion, " or 1");
  }

  int Line(const char* field, int index) const {
    const auto* descriptor = v1::Pipeline::descriptor()->FindFieldByName(field);
    return std::max(locations_.GetLocation(descriptor, index).line, 0) + 1;
  }

  template <typename Messages, typename Add>
  absl::Status ForEach(const char* field, const Messages& messages, Add add) {
    for (int i = 0; i < messages.size(); ++i) {
      const absl::Status status = (this->*add)(messages[i]);
      if (!status.ok()) return At(status, Line(field, i));
    }
    return absl::OkStatus();
  }

  template <typename Message>
  static absl::StatusOr<TensorType> DeclaredType(const Message& message) {
    TM_RETURN_IF_ERROR(CheckKnown(message, Depth::kDeep));
    if (message.name().empty()) return Invalid("the name is missing, expected one");
    const std::optional<DType> dtype = FromProto(message.dtype());
    if (!dtype) return MissingEnum("dtype", *v1::Tensor::DType_descriptor());
    return TensorType{*dtype, Dims(message.shape().begin(), message.shape().end())};
  }

  // A tensor with its data in the file, or a resident one.
  absl::StatusOr<Input> Stored(const v1::Tensor& tensor) {
    const auto copy = [this](const std::string& raw) -> absl::StatusOr<InlineData> {
      TM_ASSIGN_OR_RETURN(Block block, pool_.Copy(raw));
      return std::make_shared<const Block>(std::move(block));
    };
    TM_ASSIGN_OR_RETURN(Input input, FromProto(tensor, copy, pool_));
    if (tensor.has_shared_memory() || tensor.source_case() == v1::Tensor::SOURCE_NOT_SET) {
      return Invalid("the data is missing, expected raw, values or fill");
    }
    if (!input.type) return input;
    TM_RETURN_IF_ERROR(CheckType(*input.type));
    if (tensor.has_raw() && std::cmp_not_equal(tensor.raw().size(), input.type->bytes())) {
      return Invalid("raw has ", tensor.raw().size(), " bytes, expected ", input.type->bytes(),
                     " for ", ToString(*input.type));
    }
    uint64_t element = 0;
    const v1::Scalar& value = tensor.has_fill() ? tensor.fill() : tensor.resident().initial();
    TM_RETURN_IF_ERROR(StoreScalar(input.type->dtype, FromProto(value), &element));
    return input;
  }

  absl::StatusOr<Input> DefaultOf(const v1::Pipeline::Input& message, const TensorType& declared) {
    v1::Tensor tensor = message.default_value();
    if (!tensor.resident().initial_from().empty()) {
      if (tensor.dtype() == v1::Tensor::UNSPECIFIED) tensor.set_dtype(message.dtype());
      return Stored(tensor);
    }
    const bool free = std::ranges::count(declared.shape, -1) > 0;
    const bool takes_any = tensor.has_resident() && !tensor.resident().has_initial();
    if (tensor.shape().empty() && free) {
      if (takes_any) return Stored(tensor);
      return Invalid("has no shape, expected one, since the input's has a free size");
    }
    if (tensor.shape().empty()) *tensor.mutable_shape() = message.shape();
    if (tensor.dtype() == v1::Tensor::UNSPECIFIED) tensor.set_dtype(message.dtype());
    TM_ASSIGN_OR_RETURN(Input input, Stored(tensor));
    if (Fits(*input.type, declared)) return input;
    return Invalid("is ", ToString(*input.type), ", expected ", ToString(declared));
  }

  absl::Status AddInput(const v1::Pipeline::Input& message) {
    TM_ASSIGN_OR_RETURN(const TensorType declared, DeclaredType(message));
    absl::StatusOr<Input> input =
        message.has_default_value() ? DefaultOf(message, declared) : Input();
    if (!input.ok()) return At(input.status(), "default_value");
    input->name = message.name();
    InputRule rule{declared, Dims(message.ascending_axes().begin(), message.ascending_axes().end()),
                   message.description()};
    for (const int64_t axis : rule.ascending_axes) {
      if (axis >= 0 && axis < declared.rank()) continue;
      return Invalid("ascending_axes has ", axis, ", outside [0, ", declared.rank() - 1, "]");
    }
    input->rule = std::make_shared<const InputRule>(std::move(rule));

    TensorType example = input->type.value_or(declared);
    if (!message.example_shape().empty()) {
      example.shape.assign(message.example_shape().begin(), message.example_shape().end());
    }
    guessed_ |= std::ranges::count(example.shape, -1) > 0;
    std::ranges::replace(example.shape, -1, kExampleSize);
    if (!Fits(example, declared)) {
      return Invalid("example_shape is ", ToString(example.shape), ", expected ",
                     ToString(declared.shape));
    }
    pipeline_.inputs.push_back(*std::move(input));
    pipeline_.example_shapes.push_back(example.shape);
    examples_.push_back({message.name(), example});
    return Compile(examples_, {}, {}).status();
  }

  absl::Status AddConstant(const v1::Tensor& message) {
    TM_ASSIGN_OR_RETURN(const TensorType type, DeclaredType(message));
    if (message.has_resident()) return Invalid("a constant is resident, expected it as an input");
    TM_ASSIGN_OR_RETURN(pipeline_.constants.emplace_back(), Stored(message));
    examples_.push_back({message.name(), type});
    return Compile(examples_, {}, {}).status();
  }

  absl::Status AddStep(const v1::Step& message) {
    const auto index = static_cast<int>(steps_.size());
    if (index == kMaxSteps) return Invalid("too many steps, expected at most ", kMaxSteps);
    TM_ASSIGN_OR_RETURN(steps_.emplace_back(), FromProto(message, index));
    if (file_.format_version() == 1) MigrateFromVersion1(examples_, steps_);
    Step& step = steps_.back();
    TM_RETURN_IF_ERROR(FindNetwork(networks_, step, index));
    for (const v1::Output& output : file_.outputs()) {
      if (output.name().empty() || step.outputs.empty() || output.name() != step.outputs[0])
        continue;
      if (CheckKnown(output, Depth::kShallow).ok())
        step.destination_dtype = FromProto(output.dtype());
    }
    const absl::StatusOr<Program> program = Compile(examples_, steps_, {});
    if (program.ok()) sizes_unknown_ = program->guesses_sizes;
    return WithHint(program.status());
  }

  // The file is otherwise checked as if its resident tensors existed.
  absl::Status CheckFirstCall() {
    for (size_t i = 0; i < pipeline_.inputs.size(); ++i) {
      const auto* resident = std::get_if<ResidentSource>(&pipeline_.inputs[i].source);
      if (resident == nullptr || resident->initial_from.empty()) continue;
      examples_[i].derivation = {resident->initial_from, resident->dtype, resident->initial};
      const absl::StatusOr<Program> program = Compile(examples_, steps_, {});
      absl::Status status = program.status();
      if (program.ok())
        status = pipeline_.inputs[i].rule->Check(program->derived_inputs.front().second);
      if (!status.ok()) return At(WithHint(status), Line("inputs", static_cast<int>(i)));
      examples_[i].derivation.reset();
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(const v1::Output& message) {
    TM_ASSIGN_OR_RETURN(const TensorType declared, DeclaredType(message));
    if (message.has_shared_memory() || message.encoding() != v1::Output::DEFAULT) {
      return Invalid("shared_memory or encoding is set, expected callers to choose those");
    }
    if (std::ranges::count(pipeline_.outputs, message.name(), &Output::name) > 0) {
      return Invalid("output ", Quoted(message.name()), " is declared twice, expected once");
    }
    if (!message.extra() && !pipeline_.outputs.empty() && pipeline_.outputs.back().extra) {
      return Invalid("output ", Quoted(message.name()),
                     " follows an extra one, expected those last");
    }
    TM_ASSIGN_OR_RETURN(pipeline_.outputs.emplace_back(), FromProto(message));
    const ProgramOutput wanted{.name = message.name()};
    TM_ASSIGN_OR_RETURN(const Program program, Compile(examples_, steps_, {&wanted, 1}));
    const TensorType& type = program.outputs[0].type;
    if (Fits(type, declared)) return absl::OkStatus();
    // What a network's file declares may be wrong, and each call checks the sizes.
    const auto is_network = [](const Step& step) {
      return std::holds_alternative<ModelOp>(step.op);
    };
    if (type.dtype == declared.dtype && std::ranges::any_of(steps_, is_network))
      return absl::OkStatus();
    return WithHint(Invalid("output ", Quoted(message.name()), " is ", ToString(type),
                            ", expected ", ToString(declared)));
  }

  absl::Status WithHint(const absl::Status& status) const {
    if (!status.ok() && sizes_unknown_) {
      return Invalid(status.message(), " (sizes that a network leaves open were taken as ",
                     kExampleSize, "; its step's max_size sets another)");
    }
    if (status.ok() || !guessed_) return status;
    return Invalid(status.message(), " (free sizes were taken as ", kExampleSize,
                   "; an input's example_shape sets others)");
  }

  const Networks& networks_;
  BufferPool& pool_;
  v1::Pipeline file_;
  TextFormat::ParseInfoTree locations_;
  Pipeline pipeline_;
  std::vector<Step> steps_;
  std::vector<ProgramInput> examples_;
  bool guessed_ = false;        // whether some example has kExampleSize in it
  bool sizes_unknown_ = false;  // or some network's result
};

}  // namespace

absl::StatusOr<Pipeline> ParsePipeline(std::string text, const Networks& networks,
                                       BufferPool& pool) {
  return Reader(networks, pool).Read(std::move(text));
}

}  // namespace tensormill::service
