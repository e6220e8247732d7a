#include "client/cpp/cli/inputs.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <utility>
#include <variant>

#include "client/cpp/cli/npy.h"
#include "client/cpp/cli/parse.h"
#include "client/cpp/internal/wire.h"

namespace tensormill::cli {
namespace {

using client::Numbers;
using Source = std::variant<client::View, client::Fill, client::Resident, Numbers>;

struct Input {
  std::string name;
  std::string text;
  Source source;
};

// Whether a file is sent as its bytes, for Decode. Other ops would take those for elements. A
// pipeline may decode, and refuses an input of another type than it declares.
bool IsPicture(InputFile& file, const v1::RunRequest& message) {
  constexpr int kJpegStart = 0xFF;
  constexpr int kPngStart = 0x89;
  constexpr int kNpyStart = 0x93;
  if (std::ranges::any_of(message.steps(), &v1::Step::has_decode)) return file.Peek() != kNpyStart;
  return !message.pipeline().empty() && (file.Peek() == kJpegStart || file.Peek() == kPngStart);
}

absl::StatusOr<client::Array> ReadBytes(InputFile& file) {
  constexpr int64_t kMaxBytes = int64_t{1} << 30;
  TM_ASSIGN_OR_RETURN(const std::string bytes, file.ReadString(kMaxBytes + 1));
  if (std::ssize(bytes) > kMaxBytes) return Invalid("has over 1 GiB, expected a JPEG or PNG file");
  return client::Array::CopyOf({DType::kUInt8, bytes.data(), {std::ssize(bytes)}});
}

// A file's elements are kept in `arrays`.
absl::StatusOr<Source> Load(const std::string& text, const v1::RunRequest& message,
                            const client::Client* shared, std::vector<client::Array>& arrays) {
  if (std::optional<std::string> name = ResidentName(text))
    return client::Resident{*std::move(name)};
  TM_ASSIGN_OR_RETURN(std::optional<client::Fill> fill, ParseFill(text));
  if (fill) return *std::move(fill);
  // After `-o 1`, the input `1` must be that result.
  if (std::error_code ignored; !std::filesystem::is_regular_file(text, ignored)) {
    TM_ASSIGN_OR_RETURN(std::optional<Numbers> numbers, ParseNumbers(text));
    if (numbers) return *std::move(numbers);
  }
  TM_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(text));
  if (IsPicture(file, message)) {
    TM_ASSIGN_OR_RETURN(arrays.emplace_back(), ReadBytes(file));
    return client::View(arrays.back().view());
  }
  TM_ASSIGN_OR_RETURN(NpyArray npy, ReadNpy(file, shared));
  arrays.push_back(std::move(npy.stored));
  return npy.view;
}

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
  Binder(const client::Client& client, const Invocation& invocation, const v1::RunRequest& message)
      : client_(client), invocation_(invocation), message_(message) {}

  absl::StatusOr<std::vector<client::Array>> Bind(client::Request& request) && {
    const client::Client* shared = invocation_.options.use_shared_memory ? &client_ : nullptr;
    for (const auto& [name, text] : invocation_.inputs) {
      TM_ASSIGN_OR_RETURN(Source source, Named(text, Load(text, message_, shared, arrays_)));
      inputs_.push_back({name, text, std::move(source)});
    }
    if (message_.pipeline().empty()) TM_RETURN_IF_ERROR(TypeNumbers());
    if (invocation_.initial.has_resident()) StartResidents();
    for (const Input& input : inputs_) {
      std::visit([&](const auto& source) { request.Input(input.name, source); }, input.source);
    }
    return std::move(arrays_);
  }

 private:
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
  const v1::RunRequest& message_;
  std::vector<Input> inputs_;
  std::vector<client::Array> arrays_;
};

}  // namespace

std::optional<std::string> ResidentName(const std::string& text) {
  if (!text.starts_with(kResidentPrefix)) return std::nullopt;
  return text.substr(kResidentPrefix.size());
}

absl::StatusOr<std::vector<client::Array>> BindInputs(const client::Client& client,
                                                      const Invocation& invocation,
                                                      const v1::RunRequest& message,
                                                      client::Request& request) {
  return Binder(client, invocation, message).Bind(request);
}

}  // namespace tensormill::cli
