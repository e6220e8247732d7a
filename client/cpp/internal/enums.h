// Each enum's values in the protocol, by name. The compiler reports a value that a switch lacks.
#pragma once

#include "client/cpp/request.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::client::internal {

// What a number that is outside its enum becomes, so that the server refuses it.
inline constexpr int kNoSuchValue = -1;

// clang-format off
constexpr v1::Tensor::DType ToWire(DType value) {
  switch (value) {
    case DType::kBool: return v1::Tensor::BOOL;
    case DType::kInt8: return v1::Tensor::INT8;
    case DType::kInt16: return v1::Tensor::INT16;
    case DType::kInt32: return v1::Tensor::INT32;
    case DType::kInt64: return v1::Tensor::INT64;
    case DType::kUInt8: return v1::Tensor::UINT8;
    case DType::kUInt16: return v1::Tensor::UINT16;
    case DType::kUInt32: return v1::Tensor::UINT32;
    case DType::kUInt64: return v1::Tensor::UINT64;
    case DType::kFloat16: return v1::Tensor::FLOAT16;
    case DType::kBFloat16: return v1::Tensor::BFLOAT16;
    case DType::kFloat32: return v1::Tensor::FLOAT32;
    case DType::kFloat64: return v1::Tensor::FLOAT64;
  }
  return v1::Tensor::DType(kNoSuchValue);
}

constexpr v1::RunRequest::Placement ToWire(Placement value) {
  switch (value) {
    case Placement::kAuto: return v1::RunRequest::AUTO;
    case Placement::kCpu: return v1::RunRequest::CPU;
    case Placement::kGpu: return v1::RunRequest::GPU;
  }
  return v1::RunRequest::Placement(kNoSuchValue);
}

constexpr v1::ResidentDestination::Location ToWire(ToResident::Location value) {
  switch (value) {
    case ToResident::Location::kDefault: return v1::ResidentDestination::DEFAULT;
    case ToResident::Location::kHost: return v1::ResidentDestination::HOST;
    case ToResident::Location::kGpu: return v1::ResidentDestination::GPU;
  }
  return v1::ResidentDestination::Location(kNoSuchValue);
}

constexpr v1::Reduce::Op ToWire(ReduceKind value) {
  switch (value) {
    case ReduceKind::kSum: return v1::Reduce::SUM;
    case ReduceKind::kMean: return v1::Reduce::MEAN;
    case ReduceKind::kProd: return v1::Reduce::PROD;
    case ReduceKind::kMin: return v1::Reduce::MIN;
    case ReduceKind::kMax: return v1::Reduce::MAX;
    case ReduceKind::kL1: return v1::Reduce::L1;
    case ReduceKind::kL2: return v1::Reduce::L2;
    case ReduceKind::kSumSquare: return v1::Reduce::SUM_SQUARE;
    case ReduceKind::kLogSum: return v1::Reduce::LOG_SUM;
    case ReduceKind::kLogSumExp: return v1::Reduce::LOG_SUM_EXP;
    case ReduceKind::kAny: return v1::Reduce::ANY;
    case ReduceKind::kAll: return v1::Reduce::ALL;
  }
  return v1::Reduce::Op(kNoSuchValue);
}

constexpr v1::IndexReduce::Op ToWire(IndexReduceKind value) {
  switch (value) {
    case IndexReduceKind::kMax: return v1::IndexReduce::MAX;
    case IndexReduceKind::kMin: return v1::IndexReduce::MIN;
    case IndexReduceKind::kAbsMax: return v1::IndexReduce::ABS_MAX;
    case IndexReduceKind::kAbsMin: return v1::IndexReduce::ABS_MIN;
    case IndexReduceKind::kFirstMatch: return v1::IndexReduce::FIRST_MATCH;
    case IndexReduceKind::kLastMatch: return v1::IndexReduce::LAST_MATCH;
  }
  return v1::IndexReduce::Op(kNoSuchValue);
}

constexpr v1::IndexReduce::IndexForm ToWire(IndexReduceOp::IndexForm value) {
  switch (value) {
    case IndexReduceOp::IndexForm::kWithinAxes: return v1::IndexReduce::WITHIN_AXES;
    case IndexReduceOp::IndexForm::kFlat: return v1::IndexReduce::FLAT;
    case IndexReduceOp::IndexForm::kCoordinate: return v1::IndexReduce::COORDINATE;
  }
  return v1::IndexReduce::IndexForm(kNoSuchValue);
}

constexpr v1::Condition::Op ToWire(Condition::Kind value) {
  switch (value) {
    case Condition::Kind::kWithin: return v1::Condition::WITHIN;
    case Condition::Kind::kNotWithin: return v1::Condition::NOT_WITHIN;
    case Condition::Kind::kEqual: return v1::Condition::EQUAL;
    case Condition::Kind::kNotEqual: return v1::Condition::NOT_EQUAL;
    case Condition::Kind::kLess: return v1::Condition::LESS;
    case Condition::Kind::kLessEqual: return v1::Condition::LESS_EQUAL;
    case Condition::Kind::kGreater: return v1::Condition::GREATER;
    case Condition::Kind::kGreaterEqual: return v1::Condition::GREATER_EQUAL;
    case Condition::Kind::kAbsLess: return v1::Condition::ABS_LESS;
    case Condition::Kind::kAbsLessEqual: return v1::Condition::ABS_LESS_EQUAL;
    case Condition::Kind::kAbsGreater: return v1::Condition::ABS_GREATER;
    case Condition::Kind::kAbsGreaterEqual: return v1::Condition::ABS_GREATER_EQUAL;
    case Condition::Kind::kIsInfinite: return v1::Condition::IS_INFINITE;
    case Condition::Kind::kIsNan: return v1::Condition::IS_NAN;
    case Condition::Kind::kIsFinite: return v1::Condition::IS_FINITE;
    case Condition::Kind::kIsNotFinite: return v1::Condition::IS_NOT_FINITE;
  }
  return v1::Condition::Op(kNoSuchValue);
}

constexpr v1::Scatter::Mode ToWire(ScatterOp::Mode value) {
  switch (value) {
    case ScatterOp::Mode::kNd: return v1::Scatter::ND;
    case ScatterOp::Mode::kElements: return v1::Scatter::ELEMENTS;
  }
  return v1::Scatter::Mode(kNoSuchValue);
}

constexpr v1::Scatter::Reduction ToWire(ScatterKind value) {
  switch (value) {
    case ScatterKind::kNone: return v1::Scatter::NONE;
    case ScatterKind::kAdd: return v1::Scatter::ADD;
    case ScatterKind::kMul: return v1::Scatter::MUL;
    case ScatterKind::kMin: return v1::Scatter::MIN;
    case ScatterKind::kMax: return v1::Scatter::MAX;
  }
  return v1::Scatter::Reduction(kNoSuchValue);
}

constexpr v1::Gather::Mode ToWire(GatherOp::Mode value) {
  switch (value) {
    case GatherOp::Mode::kAxis: return v1::Gather::AXIS;
    case GatherOp::Mode::kNd: return v1::Gather::ND;
    case GatherOp::Mode::kElements: return v1::Gather::ELEMENTS;
  }
  return v1::Gather::Mode(kNoSuchValue);
}

constexpr v1::Reorder::LayoutChange::Layout ToWire(ReorderOp::Layout value) {
  switch (value) {
    case ReorderOp::Layout::kNchw: return v1::Reorder::LayoutChange::NCHW;
    case ReorderOp::Layout::kNhwc: return v1::Reorder::LayoutChange::NHWC;
    case ReorderOp::Layout::kHwnc: return v1::Reorder::LayoutChange::HWNC;
    case ReorderOp::Layout::kHwcn: return v1::Reorder::LayoutChange::HWCN;
    case ReorderOp::Layout::kNchw8c: return v1::Reorder::LayoutChange::NCHW8C;
    case ReorderOp::Layout::kNchw16c: return v1::Reorder::LayoutChange::NCHW16C;
  }
  return v1::Reorder::LayoutChange::Layout(kNoSuchValue);
}

constexpr v1::Reorder::Blocks::Order ToWire(ReorderOp::Blocks::Order value) {
  switch (value) {
    case ReorderOp::Blocks::Order::kDcr: return v1::Reorder::Blocks::DCR;
    case ReorderOp::Blocks::Order::kCrd: return v1::Reorder::Blocks::CRD;
  }
  return v1::Reorder::Blocks::Order(kNoSuchValue);
}

constexpr v1::Map::Op ToWire(MapKind value) {
  switch (value) {
    case MapKind::kAdd: return v1::Map::ADD;
    case MapKind::kSubtract: return v1::Map::SUBTRACT;
    case MapKind::kMultiply: return v1::Map::MULTIPLY;
    case MapKind::kDivide: return v1::Map::DIVIDE;
    case MapKind::kAbsDifference: return v1::Map::ABS_DIFFERENCE;
    case MapKind::kMin: return v1::Map::MIN;
    case MapKind::kMax: return v1::Map::MAX;
    case MapKind::kEqual: return v1::Map::EQUAL;
    case MapKind::kNotEqual: return v1::Map::NOT_EQUAL;
    case MapKind::kLess: return v1::Map::LESS;
    case MapKind::kLessEqual: return v1::Map::LESS_EQUAL;
    case MapKind::kGreater: return v1::Map::GREATER;
    case MapKind::kGreaterEqual: return v1::Map::GREATER_EQUAL;
  }
  return v1::Map::Op(kNoSuchValue);
}

constexpr v1::Image::Format ToWire(ImageOp::Format value) {
  switch (value) {
    case ImageOp::Format::kRgb: return v1::Image::RGB;
    case ImageOp::Format::kBgr: return v1::Image::BGR;
    case ImageOp::Format::kGray: return v1::Image::GRAY;
    case ImageOp::Format::kI420: return v1::Image::I420;
    case ImageOp::Format::kNv12: return v1::Image::NV12;
  }
  return v1::Image::Format(kNoSuchValue);
}

constexpr v1::Image::Filter ToWire(Filter value) {
  switch (value) {
    case Filter::kBilinear: return v1::Image::BILINEAR;
    case Filter::kNearest: return v1::Image::NEAREST;
    case Filter::kArea: return v1::Image::AREA;
  }
  return v1::Image::Filter(kNoSuchValue);
}

constexpr v1::Image::Matrix ToWire(ImageOp::Matrix value) {
  switch (value) {
    case ImageOp::Matrix::kBt601: return v1::Image::BT601;
    case ImageOp::Matrix::kBt709: return v1::Image::BT709;
  }
  return v1::Image::Matrix(kNoSuchValue);
}

constexpr v1::Nms::Boxes ToWire(BoxForm value) {
  switch (value) {
    case BoxForm::kCorners: return v1::Nms::CORNERS;
    case BoxForm::kCenters: return v1::Nms::CENTERS;
  }
  return v1::Nms::Boxes(kNoSuchValue);
}

constexpr v1::Nms::Classes ToWire(NmsOp::Classes value) {
  switch (value) {
    case NmsOp::Classes::kSingle: return v1::Nms::SINGLE;
    case NmsOp::Classes::kIdInput: return v1::Nms::ID_INPUT;
    case NmsOp::Classes::kScoreAxis: return v1::Nms::SCORE_AXIS;
  }
  return v1::Nms::Classes(kNoSuchValue);
}
// clang-format on

}  // namespace tensormill::client::internal
