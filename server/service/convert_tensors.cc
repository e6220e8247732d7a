#include <algorithm>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "server/service/convert.h"
#include "server/service/elements.h"
#include "server/service/known_fields.h"

namespace tensormill::service {
namespace {

template <typename Message>
absl::StatusOr<std::optional<TensorType>> TypeOf(const Message& message) {
  const std::optional<DType> dtype = FromProto(message.dtype());
  if (dtype) return TensorType{*dtype, Dims(message.shape().begin(), message.shape().end())};
  if (message.shape().empty()) return std::nullopt;
  return MissingEnum("dtype", *v1::Tensor::DType_descriptor());
}

SharedView ViewOf(const v1::SharedMemory& view) {
  return {
      .name = view.name(),
      .offset_bytes = view.offset(),
      .stride_bytes = Dims(view.strides().begin(), view.strides().end()),
      .max_bytes = view.max_bytes() != 0 ? std::optional(view.max_bytes()) : std::nullopt,
      .attached = view.attached(),
  };
}

int64_t CountOf(const v1::Values& values) {
  return int64_t{values.floats_size()} + values.doubles_size() + values.ints_size() +
         values.uints_size() + values.bools_size();
}

// From whichever list is set.
absl::StatusOr<InlineData> PackPlainNumbers(const v1::Values& values, const TensorType& type,
                                            BufferPool& pool) {
  TM_RETURN_IF_ERROR(CheckType(type));
  const auto number = [&](int i) -> Scalar {
    if (!values.floats().empty()) return double{values.floats(i)};
    if (!values.doubles().empty()) return values.doubles(i);
    if (!values.ints().empty()) return values.ints(i);
    return values.uints().empty() ? uint64_t{values.bools(i)} : values.uints(i);
  };
  const int count = std::max({values.floats_size(), values.doubles_size(), values.ints_size(),
                              values.uints_size(), values.bools_size()});
  if (count != CountOf(values)) return Invalid("values has several lists, expected one");
  if (count != type.count()) {
    return Invalid("values has ", count, " numbers, expected ", type.count(), " for ",
                   ToString(type));
  }
  TM_ASSIGN_OR_RETURN(Block block, pool.Take(type.bytes()));
  for (int i = 0; i < count; ++i) {
    const absl::Status status =
        StoreScalar(type.dtype, number(i), block.data() + int64_t{i} * ElementBytes(type.dtype));
    if (!status.ok()) return At(status, "values[", i, "]");
  }
  return std::make_shared<const Block>(std::move(block));
}

absl::StatusOr<InlineData> Pack(const v1::Values& values, const TensorType& type,
                                BufferPool& pool) {
  const int64_t listed = CountOf(values);
  const auto pack = [&](const auto& numbers, const char* field) {
    return PackElements(numbers, field, listed, type, pool);
  };
  if (type.dtype == DType::kBool) return pack(values.bools(), "values.bools");
  if (type.dtype == DType::kFloat64) return pack(values.doubles(), "values.doubles");
  if (IsFloat(type.dtype)) return pack(values.floats(), "values.floats");
  return IsSigned(type.dtype) ? pack(values.ints(), "values.ints")
                              : pack(values.uints(), "values.uints");
}

}  // namespace

std::optional<DType> FromProto(v1::Tensor::DType dtype) { return EnumFromProto<DType>(dtype); }

v1::Tensor::DType ToProto(DType dtype) { return EnumToProto<v1::Tensor::DType>(dtype); }

Scalar FromProto(const v1::Scalar& scalar) {
  if (scalar.has_int_value()) return scalar.int_value();
  if (scalar.has_uint_value()) return scalar.uint_value();
  return scalar.double_value();
}

absl::StatusOr<Input> FromProto(const v1::Tensor& tensor, RawResolver resolve, BufferPool& pool,
                                std::optional<DType> implied) {
  TM_RETURN_IF_ERROR(CheckKnown(tensor, Depth::kDeep));
  Input input{.name = tensor.name()};
  const bool plain = implied && tensor.dtype() == v1::Tensor::UNSPECIFIED &&
                     (tensor.has_values() || tensor.has_fill());
  if (plain) {
    input.type = {*implied, Dims(tensor.shape().begin(), tensor.shape().end())};
  } else {
    TM_ASSIGN_OR_RETURN(input.type, TypeOf(tensor));
  }
  if (!input.type && !tensor.has_resident()) {
    return MissingEnum("dtype", *v1::Tensor::DType_descriptor());
  }
  switch (tensor.source_case()) {
    case v1::Tensor::kRaw: {
      TM_ASSIGN_OR_RETURN(input.source, resolve(tensor.raw()));
      break;
    }
    case v1::Tensor::kValues: {
      TM_ASSIGN_OR_RETURN(input.source, plain ? PackPlainNumbers(tensor.values(), *input.type, pool)
                                              : Pack(tensor.values(), *input.type, pool));
      break;
    }
    case v1::Tensor::kFill:
      input.source = Fill{FromProto(tensor.fill())};
      break;
    case v1::Tensor::kSharedMemory:
      input.source = ViewOf(tensor.shared_memory());
      break;
    case v1::Tensor::kResident: {
      auto& source = input.source.emplace<ResidentSource>(ResidentSource{tensor.resident().name()});
      if (tensor.resident().has_initial()) source.initial = FromProto(tensor.resident().initial());
      source.initial_from = tensor.resident().initial_from();
      if (source.initial_from.empty()) break;
      if (!tensor.shape().empty()) return Invalid("has a shape, expected none with initial_from");
      source.dtype = FromProto(tensor.dtype());
      input.type.reset();
      break;
    }
    case v1::Tensor::SOURCE_NOT_SET:
      break;
  }
  return input;
}

absl::StatusOr<Output> FromProto(const v1::Output& message) {
  TM_RETURN_IF_ERROR(CheckKnown(message, Depth::kDeep));
  Output output{.name = message.name(), .extra = message.extra()};
  TM_ASSIGN_OR_RETURN(output.expected, TypeOf(message));
  if (message.has_shared_memory()) output.destination = ViewOf(message.shared_memory());
  if (message.has_resident()) {
    const v1::ResidentDestination& resident = message.resident();
    ResidentDestination destination{
        .name = resident.name(),
        .location = *EnumFromProto<ResidentDestination::Location>(resident.location()),
        .append = resident.append(),
        .durable = resident.durable()};
    if (resident.has_transient()) destination.transient = resident.transient();
    if (resident.has_if_version()) destination.if_version = resident.if_version();
    if (resident.has_ttl_seconds()) destination.ttl_seconds = resident.ttl_seconds();
    output.destination = std::move(destination);
  }
  return output;
}

int ValuesField(DType dtype) {
  if (dtype == DType::kBool) return v1::Values::kBoolsFieldNumber;
  if (dtype == DType::kFloat64) return v1::Values::kDoublesFieldNumber;
  if (IsFloat(dtype)) return v1::Values::kFloatsFieldNumber;
  return IsSigned(dtype) ? v1::Values::kIntsFieldNumber : v1::Values::kUintsFieldNumber;
}

// A packed list is its numbers end to end: floats as they are in memory, and integers as varints.
WireWriter EncodeValues(Result::Output& output) {
  using google::protobuf::io::CodedOutputStream;
  const DType dtype = output.type.dtype;
  const int64_t count = output.type.count();
  const void* data = output.data.data();
  WireWriter values;
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) {
    values.AppendBytesField(ValuesField(dtype), std::move(output.data));
    return values;
  }
  auto* const begin = reinterpret_cast<uint8_t*>(output.values_buffer.data());
  uint8_t* end = begin;
  for (int64_t i = 0; i < count; ++i) {
    end = IsFloat(dtype)
              ? CodedOutputStream::WriteLittleEndian32ToArray(
                    BitCast<uint32_t>(LoadAs<float>(dtype, data, i)), end)
              : CodedOutputStream::WriteVarint64ToArray(LoadAs<uint64_t>(dtype, data, i), end);
  }
  values.AppendBytesField(ValuesField(dtype), std::move(output.values_buffer), end - begin);
  return values;
}

void ToProto(const ResidentInfo& info, v1::ResidentInfo& message) {
  message.set_name(info.name);
  message.set_dtype(ToProto(info.type.dtype));
  message.mutable_shape()->Assign(info.type.shape.begin(), info.type.shape.end());
  message.set_version(info.version);
  message.set_device(info.device);
  message.set_bytes(info.type.bytes());
  message.set_ttl_seconds(info.ttl_seconds);
  message.set_transient(info.transient);
  message.set_lost(info.lost);
}

}  // namespace tensormill::service
