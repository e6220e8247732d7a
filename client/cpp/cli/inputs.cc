#include "client/cpp/cli/inputs.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <utility>
#include <variant>

#include "client/cpp/cli/formats.h"
#include "client/cpp/cli/network.h"
#include "client/cpp/cli/parse.h"
#include "client/cpp/internal/wire.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

using client::Numbers;
using Source = std::variant<client::View, client::Fill, client::Resident, Numbers>;

struct Input {
  std::string name;
  std::string text;
  Source source;
};

absl::StatusOr<client::Array> ToArray(const Numbers& numbers, DType dtype) {
  TM_ASSIGN_OR_RETURN(client::Array array, client::Array::Zeros(dtype, numbers.shape));
  auto* element = static_cast<std::byte*>(array.data());
  for (const Scalar& value : numbers.values) {
    TM_RETURN_IF_ERROR(StoreScalar(dtype, value, element));
    element += ElementBytes(dtype);
  }
  return array;
}

// What numpy makes of numbers by themselves.
DType OwnDType(const Numbers& numbers) {
  DType dtype = DType::kInt64;
  for (const Scalar& value : numbers.values) {
    if (std::holds_alternative<double>(value)) return DType::kFloat64;
    if (std::holds_alternative<uint64_t>(value)) dtype = DType::kUInt64;
  }
  return dtype;
}

class Binder {
 public:
  Binder(const client::Client& client, const Invocation& invocation, v1::RunRequest message)
      : client_(client), invocation_(invocation), message_(std::move(message)) {}

  absl::StatusOr<BoundRequest> Bind() && {
    for (const auto& [name, text] : invocation_.inputs) {
      TM_ASSIGN_OR_RETURN(Source source, Load(name, text));
      inputs_.push_back({name, text, std::move(source)});
    }
    if (LacksImageSource()) {
      return Invalid("FORMAT is left out, expected one such as rgb or nv12 before frames that are ",
                     "not a JPEG or PNG file");
    }
    if (message_.pipeline().empty()) TM_RETURN_IF_ERROR(TypeNumbers());
    if (invocation_.initial.has_resident()) StartResidents();
    TM_RETURN_IF_ERROR(FitPictures());
    return BoundRequest{MakeRequest(), std::move(arrays_), std::move(pictures_)};
  }

 private:
  // Of the input that is to be the next of `inputs_`.
  absl::StatusOr<Source> Load(const std::string& name, const std::string& text) {
    if (std::optional<std::string> resident = ResidentName(text)) {
      return client::Resident{*std::move(resident)};
    }
    TM_ASSIGN_OR_RETURN(std::optional<client::Fill> fill, Named(text, ParseFill(text)));
    if (fill) return *std::move(fill);
    const FileAndName given = SplitInput(text);
    // After `-o 1`, the input `1` must be that result.
    if (std::error_code ignored; !std::filesystem::is_regular_file(given.path, ignored)) {
      TM_ASSIGN_OR_RETURN(std::optional<Numbers> numbers, Named(text, ParseNumbers(text)));
      if (numbers) return *std::move(numbers);
    }
    return Named(given.path, LoadFile(given, FirstStepThatTakes(name)));
  }

  absl::StatusOr<Source> LoadFile(const FileAndName& given, v1::Step* first_step) {
    TM_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(given.path));
    TM_ASSIGN_OR_RETURN(const Content content, Identify(file));
    // Where only a picture will do, Decode says what else the file is.
    const bool needs_picture = std::ranges::any_of(message_.steps(), &v1::Step::has_decode) ||
                               (first_step != nullptr && LacksImageSource());
    if (content == Content::kPicture || (content == Content::kUnknown && needs_picture)) {
      TM_ASSIGN_OR_RETURN(Picture picture, Picture::Read(file, given.name, message_, first_step));
      // `resize` would give floats, where a picture is expected to stay one.
      if (first_step != nullptr && !invocation_.request.steps().empty() &&
          first_step->has_resize() && first_step->resize().dtype() == v1::Tensor::UNSPECIFIED) {
        first_step->mutable_resize()->set_dtype(v1::Tensor::UINT8);
      }
      return pictures_.emplace(inputs_.size(), std::move(picture)).first->second.NextForm(client_);
    }
    const client::Client* shared = invocation_.options.use_shared_memory ? &client_ : nullptr;
    TM_ASSIGN_OR_RETURN(FileTensor tensor, ReadTensor(file, given.name, shared));
    arrays_.push_back(std::move(tensor.stored));
    return tensor.view;
  }

  // The first step, if the next of `inputs_` is its first input.
  v1::Step* FirstStepThatTakes(const std::string& name) {
    if (message_.steps().empty()) return nullptr;
    v1::Step* step = message_.mutable_steps(0);
    if (step->inputs().empty() && message_.inputs().empty()) {
      return inputs_.empty() ? step : nullptr;
    }
    const std::string& first = step->inputs().empty() ? message_.inputs(0).name() : step->inputs(0);
    return !name.empty() && name == first ? step : nullptr;
  }

  // Of the `image` command. The server judges a request file.
  bool LacksImageSource() const {
    return !invocation_.request.steps().empty() && message_.steps(0).has_image() &&
           message_.steps(0).image().source() == v1::Image::UNSPECIFIED;
  }

  client::Request MakeRequest() const {
    client::Request request(message_);
    for (const Input& input : inputs_) {
      std::visit([&](const auto& source) { request.Input(input.name, source); }, input.source);
    }
    return request;
  }

  // Gives each picture the first of its forms that its pipeline or network takes. Other failures
  // are left to the run.
  absl::Status FitPictures() {
    const auto can_change = [](const auto& entry) { return entry.second.HasNextForm(); };
    if (std::ranges::none_of(pictures_, can_change)) return absl::OkStatus();
    TM_ASSIGN_OR_RETURN(const client::ServerInfo info, client_.Info());
    std::vector<size_t> undeclared;
    for (auto& [index, picture] : pictures_) {
      if (!picture.HasNextForm()) continue;
      Input& input = inputs_[index];
      const auto declared = FindDeclaredInput(info, message_, input.name, PositionOf(index));
      if (!declared) undeclared.push_back(index);
      while (declared && !declared->Takes(std::get<client::View>(input.source).type())) {
        if (!picture.HasNextForm()) {
          return Invalid("input ", Quoted(declared->name), " is the picture ",
                         Printable(input.text), ", expected ", ToString(declared->type),
                         declared->description.empty() ? "" : ": ", declared->description,
                         "\nA picture gives its bytes or its uint8 pixels. FILE:gray ",
                         "gives grey ones, and `tensormill image` makes other tensors of it.");
        }
        TM_ASSIGN_OR_RETURN(input.source, Named(input.text, picture.NextForm(client_)));
      }
    }
    return message_.pipeline().empty() ? TryNextForms(undeclared) : absl::OkStatus();
  }

  // For pictures that go through other steps first, and so have no declared type.
  absl::Status TryNextForms(const std::vector<size_t>& indices) {
    if (indices.empty()) return absl::OkStatus();
    absl::Status plan = client_.Plan(MakeRequest()).status();
    if (absl::IsUnavailable(plan) || absl::IsDeadlineExceeded(plan)) return plan;
    if (plan.ok()) return absl::OkStatus();
    std::vector<Input> before = inputs_;
    for (const size_t index : indices) {
      Input& input = inputs_[index];
      TM_ASSIGN_OR_RETURN(input.source, Named(input.text, pictures_.at(index).NextForm(client_)));
    }
    if (!client_.Plan(MakeRequest()).ok()) inputs_ = std::move(before);
    return absl::OkStatus();
  }

  // Among the request's inputs, of which it replaces one that has its name.
  int PositionOf(size_t index) const {
    int end = message_.inputs_size();
    for (size_t i = 0;; ++i) {
      const std::string& name = inputs_[i].name;
      const auto same = std::ranges::find(message_.inputs(), name, &v1::Tensor::name);
      const bool replaces = !name.empty() && same != message_.inputs().end();
      const int position = replaces ? static_cast<int>(same - message_.inputs().begin()) : end++;
      if (i == index) return position;
    }
  }

  absl::Status TypeNumbers() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto* numbers = std::get_if<Numbers>(&inputs_[i].source);
      if (numbers == nullptr) continue;
      TM_ASSIGN_OR_RETURN(const DType dtype, DTypeFor(i, *numbers));
      TM_ASSIGN_OR_RETURN(arrays_.emplace_back(), Named(inputs_[i].text, ToArray(*numbers, dtype)));
      inputs_[i].source = client::View(arrays_.back().view());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<DType> DTypeFor(size_t index, const Numbers& numbers) const {
    const DType own = OwnDType(numbers);
    for (const v1::Tensor& replaced : message_.inputs()) {
      if (replaced.name().empty() || replaced.name() != inputs_[index].name) continue;
      const absl::StatusOr<TensorType> type = client::internal::TypeOf(replaced);
      if (type.ok()) return type->dtype;
    }
    if (invocation_.request.steps().empty()) return own;

    const v1::Step& step = invocation_.request.steps(0);
    if (step.has_scatter() && index == 2) return DTypeOf(0);
    if (step.has_reorder() && index == 1 &&
        (step.reorder().has_quantize() || step.reorder().has_dequantize())) {
      return DType::kFloat32;
    }
    if (step.has_nms()) {
      const bool is_class_ids = index == 4 && step.nms().classes() == v1::Nms::ID_INPUT;
      return is_class_ids ? own : DType::kFloat32;
    }
    const v1::Map::Op op = step.map().op();
    const bool is_logical = op == v1::Map::AND || op == v1::Map::OR || op == v1::Map::XOR;
    const bool has_partner = step.has_where() ? index > 0 : step.has_map() && !is_logical;
    if (!has_partner || !numbers.shape.empty()) return own;
    // As in numpy, a number takes the dtype of the tensor beside it, unless it is of a higher kind.
    TM_ASSIGN_OR_RETURN(const DType other, DTypeOf((step.has_where() ? 3 : 1) - index));
    const bool fits = other != DType::kBool && !IsFloat(own) && ToArray(numbers, other).ok();
    return IsFloat(other) || fits ? other : own;
  }

  absl::StatusOr<DType> DTypeOf(size_t index) const {
    const Source& source = inputs_[index].source;
    if (const auto* view = std::get_if<client::View>(&source)) return view->dtype();
    if (const auto* fill = std::get_if<client::Fill>(&source)) return fill->dtype;
    if (const auto* numbers = std::get_if<Numbers>(&source)) return OwnDType(*numbers);
    if (const std::optional<DType> given = InitialDType()) return *given;
    client::Request read;
    read.Input(std::get<client::Resident>(source)).StateKey(message_.state_key());
    TM_ASSIGN_OR_RETURN(const std::vector<TensorType> types, client_.Plan(read));
    if (types.empty()) return absl::InternalError("the reply has no output");
    return types[0].dtype;
  }

  std::optional<DType> InitialDType() const {
    const absl::StatusOr<TensorType> type = client::internal::TypeOf(invocation_.initial);
    return type.ok() ? std::optional(type->dtype) : std::nullopt;
  }

  void StartResidents() {
    const v1::ResidentSource& initial = invocation_.initial.resident();
    std::string from = initial.initial_from();
    // An op's inputs have no names, so one is known by its text.
    const auto given = std::ranges::find(inputs_, from, &Input::text);
    if (given != inputs_.end()) {
      if (given->name.empty() && message_.pipeline().empty()) given->name = "initial";
      if (!given->name.empty()) from = given->name;
    }
    for (Input& input : inputs_) {
      auto* resident = std::get_if<client::Resident>(&input.source);
      if (resident == nullptr || input.name == from) continue;
      resident->initial_from = from;
      resident->dtype = InitialDType();
      if (!initial.has_initial()) continue;
      const v1::Scalar& value = initial.initial();
      resident->initial = client::Fill{*resident->dtype, {}, value.double_value()};
      if (value.has_int_value()) resident->initial->value = value.int_value();
      if (value.has_uint_value()) resident->initial->value = value.uint_value();
    }
  }

  const client::Client& client_;
  const Invocation& invocation_;
  v1::RunRequest message_;
  std::vector<Input> inputs_;
  std::vector<client::Array> arrays_;
  std::map<size_t, Picture> pictures_;
};

}  // namespace

std::optional<std::string> ResidentName(const std::string& text) {
  if (!text.starts_with(kResidentPrefix)) return std::nullopt;
  return text.substr(kResidentPrefix.size());
}

std::optional<std::string> InputPath(const std::string& text) {
  if (ResidentName(text) || ParseFill(text).value_or(std::nullopt)) return std::nullopt;
  return SplitInput(text).path;
}

absl::StatusOr<BoundRequest> BindInputs(const client::Client& client, const Invocation& invocation,
                                        v1::RunRequest message) {
  return Binder(client, invocation, std::move(message)).Bind();
}

}  // namespace tensormill::cli
