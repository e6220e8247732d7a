#include "client/cpp/internal/wire.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

absl::Status WrongSize(const TensorType& type, size_t got, const char* unit) {
  return absl::InternalError(absl::StrCat("the reply has ", got, unit, " for ", ToString(type)));
}

template <typename Wide, typename Values>
absl::StatusOr<Array> FromValues(const TensorType& type, const Values& values) {
  if (values.size() != type.count()) return WrongSize(type, values.size(), " values");
  TM_ASSIGN_OR_RETURN(Array array, Array::Zeros(type.dtype, type.shape));
  for (int i = 0; i < values.size(); ++i) StoreAs<Wide>(type.dtype, array.data(), i, values[i]);
  return array;
}

}  // namespace

void ToWire(const Scalar& value, v1::Scalar& wire) {
  if (const auto* real = std::get_if<double>(&value)) wire.set_double_value(*real);
  if (const auto* whole = std::get_if<int64_t>(&value)) wire.set_int_value(*whole);
  if (const auto* natural = std::get_if<uint64_t>(&value)) wire.set_uint_value(*natural);
}

void ToWire(const Numbers& numbers, v1::Tensor& wire) {
  wire.mutable_shape()->Assign(numbers.shape.begin(), numbers.shape.end());
  if (numbers.shape.empty() && numbers.values.size() == 1) {
    return ToWire(numbers.values[0], *wire.mutable_fill());
  }
  // One list must hold them all. Whole numbers stay exact past 2^53.
  bool real = false;
  bool negative = false;
  bool huge = false;
  for (const Scalar& value : numbers.values) {
    real |= std::holds_alternative<double>(value);
    negative |= ExactValue(value) < 0;
    huge |= ExactValue(value) > std::numeric_limits<int64_t>::max();
  }
  v1::Values& values = *wire.mutable_values();
  for (const Scalar& value : numbers.values) {
    if (real || (negative && huge)) {
      values.add_doubles(static_cast<double>(ExactValue(value)));
    } else if (huge) {
      values.add_uints(static_cast<uint64_t>(ExactValue(value)));
    } else {
      values.add_ints(static_cast<int64_t>(ExactValue(value)));
    }
  }
}

void ToWire(const ToResident& destination, v1::ResidentDestination& wire) {
  wire.set_name(destination.name);
  if (destination.if_version) wire.set_if_version(*destination.if_version);
  wire.set_location(ToWire(destination.location));
  if (destination.ttl) {
    const bool forever = *destination.ttl == absl::InfiniteDuration();
    wire.set_ttl_seconds(forever ? 0 : absl::ToDoubleSeconds(*destination.ttl));
  }
  wire.set_append(destination.append);
  wire.set_durable(destination.durable);
  if (destination.transient) wire.set_transient(*destination.transient);
}

absl::StatusOr<TensorType> TypeFromWire(int dtype,
                                        const google::protobuf::RepeatedField<int64_t>& shape) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (ToWire(static_cast<DType>(i)) != dtype) continue;
    TensorType type{static_cast<DType>(i), Dims(shape.begin(), shape.end())};
    TM_RETURN_IF_ERROR(CheckType(type));
    return type;
  }
  return absl::UnimplementedError(absl::StrCat("this client does not know dtype ", dtype));
}

absl::StatusOr<TensorType> DeclaredTypeOf(const v1::Tensor& wire) {
  google::protobuf::RepeatedField<int64_t> least = wire.shape();
  std::replace(least.begin(), least.end(), int64_t{-1}, int64_t{0});
  TM_ASSIGN_OR_RETURN(TensorType type, TypeFromWire(wire.dtype(), least));
  type.shape = Dims(wire.shape().begin(), wire.shape().end());
  return type;
}

absl::StatusOr<Array> TakeArray(v1::Tensor& wire) {
  TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(wire));
  if (wire.has_values()) {
    const v1::Values& values = wire.values();
    if (type.dtype == DType::kFloat64) return FromValues<double>(type, values.doubles());
    if (IsFloat(type.dtype)) return FromValues<float>(type, values.floats());
    if (IsSigned(type.dtype)) return FromValues<int64_t>(type, values.ints());
    if (IsUnsigned(type.dtype)) return FromValues<uint64_t>(type, values.uints());
    return FromValues<uint64_t>(type, values.bools());
  }
  if (std::ssize(wire.raw()) != type.bytes()) return WrongSize(type, wire.raw().size(), " bytes");
  const auto bytes = std::make_shared<std::string>(std::move(*wire.mutable_raw()));
  return Array(std::move(type), std::shared_ptr<void>(bytes, bytes->data()));
}

absl::StatusOr<std::vector<ResidentInfo>> FromWire(
    const google::protobuf::RepeatedPtrField<v1::ResidentInfo>& wire) {
  std::vector<ResidentInfo> residents;
  for (const v1::ResidentInfo& resident : wire) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(resident));
    const double ttl = resident.ttl_seconds();
    residents.push_back({resident.name(), std::move(type), resident.version(), resident.device(),
                         ttl > 0 ? absl::Seconds(ttl) : absl::InfiniteDuration(),
                         resident.transient(), resident.lost()});
  }
  return residents;
}

Placement FromWire(v1::RunRequest::Placement wire) {
  if (wire == v1::RunRequest::AUTO) return Placement::kAuto;
  return wire == v1::RunRequest::GPU ? Placement::kGpu : Placement::kCpu;
}

Execution TakeExecution(v1::Execution& wire) {
  auto& kernels = *wire.mutable_kernels();
  std::vector<std::vector<int>> fused;
  for (const auto& fusion : wire.fused()) {
    fused.emplace_back(fusion.steps().begin(), fusion.steps().end());
  }
  std::vector<Execution::Network> networks;
  for (const auto& network : wire.networks()) {
    networks.push_back({static_cast<int>(network.step()), network.name(), network.device(),
                        network.batch_size(), absl::Seconds(network.seconds())});
  }
  return {
      .placement = wire.placement() == v1::RunRequest::GPU ? Placement::kGpu : Placement::kCpu,
      .device = wire.device(),
      .reason = std::move(*wire.mutable_reason()),
      .kernels = {std::make_move_iterator(kernels.begin()), std::make_move_iterator(kernels.end())},
      .queue = absl::Seconds(wire.queue_seconds()),
      .copy_in = absl::Seconds(wire.copy_in_seconds()),
      .compute = absl::Seconds(wire.compute_seconds()),
      .copy_out = absl::Seconds(wire.copy_out_seconds()),
      .fused = std::move(fused),
      .networks = std::move(networks)};
}

absl::Status StatusOf(const v1::RunResponse& reply) {
  return {static_cast<absl::StatusCode>(reply.error().code()), reply.error().message()};
}

}  // namespace tensormill::client::internal
