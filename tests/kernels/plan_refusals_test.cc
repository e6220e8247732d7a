// Every refusal, word for word: each names the step, the value and what was expected.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/plan/program.h"

namespace tensormill {
namespace {

using enum DType;

constexpr int64_t kInt64Min = std::numeric_limits<int64_t>::min();

TensorType Floats(const Dims& shape = {2, 3}) { return {kFloat32, shape}; }
TensorType Ints(const Dims& shape = {2, 3}) { return {kInt32, shape}; }

void ExpectRefusal(const std::vector<ProgramInput>& inputs, const std::vector<Step>& steps,
                   const std::vector<ProgramOutput>& outputs, const std::string& message) {
  EXPECT_EQ(Compile(inputs, steps, outputs).status(), absl::InvalidArgumentError(message));
}

// The op comes second, so that the message has to count steps.
void Refuses(const Op& op, const std::vector<TensorType>& types, const char* message) {
  std::vector<ProgramInput> inputs;
  Step step = {op};
  for (const TensorType& type : types) {
    step.inputs.push_back(absl::StrCat("in", inputs.size()));
    inputs.push_back({step.inputs.back(), type});
  }
  ExpectRefusal(inputs, {{ReorderOp{}, {"in0"}}, step}, {},
                absl::StrCat("step 1 (", OpName(op), "): ", message));
}

TEST(Refusals, Inputs) {
  ExpectRefusal({{"x", Floats()}, {"y", Floats({-2})}}, {}, {},
                "input 1: shape is [-2], expected no negative size");
  ExpectRefusal({{"x", Floats(), {1}}}, {}, {},
                "input 0: strides are [1], expected one for each axis of float32[2, 3]");
  ExpectRefusal({{"x", Floats(), {kInt64Min, 1}}}, {}, {},
                "input 0: the strides of float32[2, 3] overflow, expected at most 2^56 bytes");
  ExpectRefusal({}, {{ReduceOp{}}}, {}, "step 0 (reduce): got 0 inputs, expected 1 (x)");
}

TEST(Refusals, Names) {
  const std::vector<ProgramInput> x = {{"x", Floats()}};
  ExpectRefusal({x[0], x[0]}, {}, {}, R"(input 1: the name "x" is taken, expected a new one)");
  ExpectRefusal(x, {{ReduceOp{}, {}, {"x"}}}, {},
                R"(step 0 (reduce): the name "x" is taken, expected a new one)");
  ExpectRefusal(x, {{ReduceOp{}, {"y\n"}, {"y\n"}}}, {},
                R"(step 0 (reduce): the name "y\n" is unknown, expected one of "x")");
  ExpectRefusal({{"", Floats()}}, {{ReduceOp{}, {""}}}, {},
                R"(step 0 (reduce): the name "" is unknown, expected that of an input or an )"
                "earlier output");
  ExpectRefusal(x, {{ReduceOp{}, {}, {"a", "b"}}}, {},
                "step 0 (reduce): names 2 outputs, expected at most 1");
  ExpectRefusal(x, {{ReduceOp{}, {}, {"sum"}}}, {{"sum"}, {"total"}},
                R"(output 1: the name "total" is unknown, expected one of "x", "sum")");
  ExpectRefusal(x, {{ReduceOp{}}}, {{}, {}},
                "output 1: has no name, expected one: only 1 can go without");
}

TEST(Refusals, Sizes) {
  constexpr int64_t kSide = int64_t{1} << 30;
  Refuses(MapOp{}, {Floats({kSide, 1}), Floats({kSide})},
          "the result: shape [1073741824, 1073741824] overflows, expected at most 2^56 bytes");
  Refuses(GatherOp{}, {Floats(Dims(5, 1)), Ints(Dims(5, 1))},
          "the result: shape has 9 axes, expected at most 8");
  ExpectRefusal({{"x", Floats({int64_t{1} << 54})}},
                {{MapOp{}, {"x", "x"}, {"a"}},
                 {ReorderOp{.flip = {0}}, {}, {"b"}},
                 {MapOp{}, {"a", "b"}},
                 {ReorderOp{.flip = {0}}},
                 {IndexReduceOp{}}},
                {}, "the steps' intermediates overflow, expected at most 2^56 bytes");
}

TEST(Refusals, Reduce) {
  using enum ReduceKind;
  Refuses(ReduceOp{}, {Floats(), Ints()}, "got 2 inputs, expected 1 (x)");
  Refuses(ReduceOp{kSum, {0, 2}}, {Floats()}, "axes [0, 2]: axis is 2, outside [-2, 1] for rank 2");
  Refuses(ReduceOp{kSum, {-3}}, {Floats()}, "axes [-3]: axis is -3, outside [-2, 1] for rank 2");
  Refuses(ReduceOp{kSum, {1, -1}}, {Floats()},
          "axes [1, -1]: axis 1 is repeated, expected each at most once");
  Refuses(ReduceOp{kSum, {0}}, {Floats({})}, "axes [0]: axis is 0, but a scalar has no axes");
  Refuses(ReduceOp{kLogSumExp}, {Ints()}, "the input is int32, expected a float type for a log op");
  Refuses(ReduceOp{.kind = kAny, .dtype = kUInt8}, {Ints()},
          "dtype is uint8, expected bool for any and all");
  Refuses(ReduceOp{.dtype = kInt64}, {Floats()},
          "dtype is int64, expected a float type for float32 input");
  Refuses(ReduceOp{.dtype = kUInt64}, {Ints()},
          "dtype is uint64, expected a float type or an integer type that holds every int32");
  Refuses(ReduceOp{.dtype = kBool}, {{kBool, {2}}},
          "dtype is bool, expected a float type or an integer type that holds every bool");
  Refuses(ReduceOp{.kind = kMean, .dtype = kInt32}, {Ints({0})},
          "the axes hold 0 elements, expected at least 1 for a mean as int32");
}

TEST(Refusals, IndexReduce) {
  using enum IndexReduceOp::IndexForm;
  Refuses(IndexReduceOp{.axes = {1}}, {Floats({2, 0})},
          "the axes of float32[2, 0] hold 0 elements, expected at least 1");
  Refuses(IndexReduceOp{.index_dtype = kUInt8}, {Floats({257})},
          "index_dtype is uint8, expected an integer type that holds 256");
  Refuses(IndexReduceOp{.axes = {1}, .index_dtype = kInt8, .index_form = kFlat}, {Floats({43, 3})},
          "index_dtype is int8, expected an integer type that holds 128");
  Refuses(IndexReduceOp{.index_dtype = kFloat32}, {Floats()},
          "index_dtype is float32, expected an integer type that holds 5");
  Refuses(IndexReduceOp{.coordinate_axis = 1}, {Floats()},
          "coordinate_axis is 1, expected 0: it applies only to index_form COORDINATE");
  Refuses(IndexReduceOp{.axes = {0}, .index_form = kCoordinate, .coordinate_axis = 1}, {Floats()},
          "coordinate_axis is 1, expected one of the axes [0]");
  Refuses(IndexReduceOp{.condition = Condition{}}, {Floats()},
          "condition is set, expected none: it applies only to first and last match");
}

TEST(Refusals, Matches) {
  using enum Condition::Kind;
  constexpr IndexReduceKind kFirst = IndexReduceKind::kFirstMatch;
  Refuses(IndexReduceOp{.kind = kFirst, .last_tie = true}, {Floats()},
          "last_tie is set, expected LAST_MATCH without it");
  Refuses(IndexReduceOp{.kind = kFirst, .index_dtype = kUInt8}, {Floats()},
          "index_dtype is uint8, expected a signed type, since no match gives -1");
  const auto refuses = [](const Condition& condition, const char* message) {
    Refuses(IndexReduceOp{.kind = kFirst, .condition = condition}, {Floats()}, message);
  };
  refuses({kEqual, std::nan("")}, "condition.value is nan, expected a number (or use IS_NAN)");
  refuses({kWithin, 0.0, -1.0},
          "condition.tolerance is -1, expected a finite number that is not negative");
  refuses({kWithin, 0.0, HUGE_VAL},
          "condition.tolerance is inf, expected a finite number that is not negative");
  refuses({kEqual, 0.0, 0.5},
          "condition.tolerance is 0.5, expected 0: it applies only to WITHIN and NOT_WITHIN");
  refuses({kIsNan, 2.0}, "condition.value is 2, expected 0: this condition compares with nothing");
}

TEST(Refusals, TopK) {
  Refuses(TopKOp{.k = 4}, {Floats()}, "k is 4, outside [0, 3] on axis 1");
  Refuses(TopKOp{.k = -1}, {Floats()}, "k is -1, outside [0, 3] on axis 1");
  Refuses(TopKOp{.axis = 2}, {Floats()}, "axis is 2, outside [-2, 1] for rank 2");
  Refuses(TopKOp{.index_dtype = kInt8}, {Floats({129})},
          "index_dtype is int8, expected an integer type that holds 128");
}

TEST(Refusals, Scatter) {
  const ScatterOp elements = {ScatterOp::Mode::kElements};
  const TensorType one = Floats({});
  Refuses(ScatterOp{}, {Floats()}, "got 1 input, expected 3 (data, indices, updates)");
  Refuses(ScatterOp{.axis = 1}, {Floats(), Ints({1}), one},
          "axis is 1, expected 0: it applies only to mode ELEMENTS");
  Refuses(ScatterOp{.unordered = true}, {Floats(), Ints({1}), one},
          "unordered is set, expected it only with reduction ADD or MUL");
  Refuses(ScatterOp{}, {Floats(), Ints({1}), Ints({})},
          "updates is int32, expected float32 as data is");
  Refuses(ScatterOp{}, {Floats(), Floats({1}), one},
          "indices is float32, expected an integer type");
  Refuses(ScatterOp{}, {Floats(), Ints({}), one},
          "indices is a scalar, expected at least one axis: the last holds coordinates");
  Refuses(ScatterOp{}, {Floats(), Ints({5, 3}), one},
          "indices has shape [5, 3], so tuples of 3, expected at most 2 for data float32[2, 3]");
  Refuses(ScatterOp{}, {Floats(), Ints({5, 1}), Floats({5})},
          "updates has shape [5], expected [5, 3] or a shape that broadcasts to it");
  Refuses(elements, {Floats(), Ints({2}), one},
          "indices has shape [2], expected rank 2 as data has");
  Refuses(elements, {Floats(), Ints({9, 4}), one},
          "indices has size 4 on axis 1, expected at most data's 3");
}

TEST(Refusals, Gather) {
  using enum GatherOp::Mode;
  Refuses(GatherOp{}, {Floats(), {kBool, {2}}}, "indices is bool, expected an integer type");
  Refuses(GatherOp{kAxis, -3}, {Floats(), Ints()}, "axis is -3, outside [-2, 1] for rank 2");
  Refuses(GatherOp{kNd, 1}, {Floats(), Ints({1})},
          "axis is 1, expected 0: it does not apply to mode ND");
  Refuses(GatherOp{.batch_dims = 1}, {Floats(), Ints()},
          "batch_dims is 1, expected 0: it applies only to mode ND");
  Refuses(GatherOp{kNd, 0, 2}, {Floats(), Ints({2, 1})}, "batch_dims is 2, outside [0, 1]");
  Refuses(GatherOp{kNd, 0, 1}, {Floats(), Ints({3, 1})},
          "indices has shape [3, 1], expected it to start with [2] as data does");
}

TEST(Refusals, Moves) {
  using Permute = ReorderOp::Permute;
  Refuses(ReorderOp{.slices = {{1}, {-1}}}, {Floats()},
          "slices along [1, -1]: axis 1 is repeated, expected each at most once");
  Refuses(ReorderOp{.flip = {2}}, {Floats()}, "flip [2]: axis is 2, outside [-2, 1] for rank 2");
  Refuses(ReorderOp{.arrange = Permute{{0}}}, {Floats()}, "permutation is [0], expected 2 axes");
  Refuses(ReorderOp{.arrange = Permute{{0, 0}}}, {Floats()},
          "permutation [0, 0]: axis 0 is repeated, expected each at most once");
  Refuses(ReorderOp{.reshape = Dims(9, 1)}, {Floats({1})},
          "reshape has 9 axes, expected at most 8");
  for (const Dims& shape : {Dims{5}, Dims{4, -1}, Dims{-1, -1}, Dims{0, -1}, Dims{-2, -3}}) {
    const std::string message =
        "reshape is " + ToString(shape) +
        ", expected a shape for the 6 elements of [2, 3], with at most one -1";
    Refuses(ReorderOp{.reshape = shape}, {Floats()}, message.c_str());
  }
}

TEST(Refusals, LayoutsAndBlocks) {
  using Blocks = ReorderOp::Blocks;
  using Change = ReorderOp::LayoutChange;
  constexpr ReorderOp::Layout kBlocked = ReorderOp::Layout::kNchw8c;
  const TensorType image = Floats({1, 6, 4, 5});
  const TensorType blocked = Floats({1, 2, 4, 5, 8});
  Refuses(ReorderOp{.arrange = Change{}}, {Floats()},
          "the input has shape [2, 3], expected 4 axes for the source layout");
  Refuses(ReorderOp{.arrange = Change{kBlocked}}, {Floats({1, 1, 1, 1, 16})},
          "the input has shape [1, 1, 1, 1, 16], expected 5 axes, the last of size 8 for the "
          "source layout");
  Refuses(ReorderOp{.arrange = Change{.source = kBlocked, .channels = 8}}, {blocked},
          "channels is 8, outside [9, 16] for shape [1, 2, 4, 5, 8]");
  Refuses(ReorderOp{.arrange = Change{kBlocked},
                    .arithmetic = ReorderOp::Affine{.scale = {1, 2, 3, 4}},
                    .channel_axis = 2},
          {blocked}, "channel_axis is 2, expected 1 or none for a blocked source");
  Refuses(ReorderOp{.arrange = Blocks{.size = 0}}, {image},
          "block size is 0, outside [1, 1048576]");
  Refuses(ReorderOp{.arrange = Blocks{}}, {Floats()},
          "the input has shape [2, 3], expected 4 axes (n, c, h, w)");
  Refuses(ReorderOp{.arrange = Blocks{true, 2}}, {image},
          "the input has 6 channels, expected a multiple of 4");
  Refuses(ReorderOp{.arrange = Blocks{false, 2}}, {image},
          "the input is 4 by 5, expected multiples of 2");
}

TEST(Refusals, Arithmetic) {
  using Affine = ReorderOp::Affine;
  Refuses(ReorderOp{.arithmetic = Affine{.scale = {1}, .divisor = {1}}}, {Floats()},
          "scale and divisor are both set, expected at most one of them");
  Refuses(ReorderOp{.arithmetic = Affine{.divisor = {1, 2, 3}}}, {Floats()},
          "divisor has shape [3], expected one value, or a channel_axis");
  Refuses(ReorderOp{.arithmetic = Affine{.shift = {1, 2}}, .channel_axis = 1}, {Floats()},
          "shift has shape [2], expected one value or one for each of 3 channels");
  for (const ReorderOp& op :
       {ReorderOp{.channel_axis = 1}, ReorderOp{.arithmetic = Affine{}, .channel_axis = 1}}) {
    Refuses(op, {Floats()},
            "channel_axis is 1, expected none: it applies only to affine, quantize and dequantize");
  }
  // Neither keeps a float from overflowing or makes it whole, though a caller might hope so.
  Refuses(ReorderOp{.dtype = kFloat16, .cast = {.saturate = true}}, {Floats()},
          "the result is float16, expected an integer type for saturate");
  Refuses(ReorderOp{.cast = {.round_nearest = true}}, {Floats()},
          "the result is float32, expected an integer type for round_nearest");
  Refuses(ReorderOp{.accumulate = 1}, {Floats()}, "got 1 input, expected 2 (x, old)");
  Refuses(ReorderOp{.accumulate = 1}, {Floats(), Floats({3})},
          "old is float32[3], expected float32[2, 3] as the result is");
}

TEST(Refusals, Quantization) {
  const ReorderOp::Quantize quantize;
  const ReorderOp::Dequantize dequantize;
  const TensorType scale = Floats({});
  Refuses(ReorderOp{.arithmetic = quantize}, {Floats()},
          "got 1 input, expected 2 (x, scale; a zero point may follow)");
  Refuses(ReorderOp{.arithmetic = quantize, .accumulate = 1}, {Floats(), scale, Ints()},
          "accumulate is set, expected none with quantize");
  Refuses(ReorderOp{.arithmetic = quantize}, {Floats(), Ints({})},
          "scale is int32, expected a float type");
  Refuses(ReorderOp{.arithmetic = quantize, .dtype = kInt64}, {Floats(), scale},
          "the result is int64, expected an integer type of at most 32 bits for quantize");
  Refuses(ReorderOp{.arithmetic = quantize, .dtype = kInt8}, {Floats(), scale, Ints({})},
          "zero point is int32, expected int8");
  Refuses(ReorderOp{.arithmetic = dequantize}, {Floats(), scale},
          "dequantize is from float32 to float32, expected an integer type and a float type");
  Refuses(ReorderOp{.arithmetic = dequantize, .channel_axis = 1}, {Ints(), scale, Ints()},
          "zero point has shape [2, 3], expected one value or one for each of 3 channels");
}

TEST(Refusals, Map) {
  Refuses(MapOp{}, {Floats(), Floats({2})},
          "the inputs have shapes [2, 3] and [2], expected shapes that broadcast");
  Refuses(MapOp{MapKind::kLess}, {{kInt64, {}}, {kUInt64, {}}},
          "the inputs are int64 and uint64, expected types that one type holds exactly: cast one "
          "of them first");
  Refuses(MapOp{.dtype = kInt64}, {{kUInt64, {}}, Ints()},
          "the inputs are uint64 and int32, expected types that one type holds exactly: cast one "
          "of them first");
}

TEST(Refusals, Image) {
  using enum ImageOp::Format;
  const TensorType frame{kUInt8, {6, 8}};
  Refuses(ImageOp{}, {frame},
          "the frames are uint8[6, 8], expected uint8[H, W, 3], or a batch of those");
  Refuses(ImageOp{.source = kI420}, {{kUInt8, {8, 8}}},
          "the frames are uint8[8, 8], expected uint8[H * 3 / 2, W] with H and W even, or a batch "
          "of those; frame_height and frame_width give other sizes");
  Refuses(ImageOp{.source = kGray}, {{kUInt8, {48, 64, 3}}},
          "the frames are uint8[48, 64, 3], which looks like a colour picture; expected source RGB "
          "or BGR, or `batch` for frames of that width");
  Refuses(ImageOp{.source = kI420, .frame_height = 3, .frame_width = 3}, {{kUInt8, {13}}},
          "the frame is uint8[13], expected uint8[17] for 3 rows of 3 pixels");
  Refuses(ImageOp{.source = kGray, .height = 4}, {frame}, "width is 0, outside [1, 16384]");
  Refuses(ImageOp{.source = kNv12, .frame_height = 5}, {frame},
          "frame_height is 5, outside [1, 4]");
  Refuses(ImageOp{.source = kGray, .target = kNv12}, {frame},
          "target is a YUV format, expected RGB, BGR or GRAY");
  Refuses(ImageOp{.source = kGray, .full_range = true}, {frame},
          "full_range is set, expected it only with I420 and NV12");
  Refuses(ImageOp{.source = kNv12, .padding = {1, 2}}, {frame},
          "padding has 2 values, expected 1 or one for each of 3 channels");
  Refuses(ImageOp{.source = kNv12, .padding = {256}}, {frame},
          "padding is 256, expected a level from 0 to 255");
  Refuses(ImageOp{.source = kNv12, .affine = {{.divisor = {0}}}}, {frame},
          "affine scales by inf and shifts by 0, expected results that float32 holds");
  Refuses(ImageOp{.source = kGray}, {frame, Ints({2, 5})},
          "the crops are int32[2, 5], expected numbers of shape [4], [M, 4] or [1, M, 4]");
}

TEST(Refusals, Nms) {
  const TensorType boxes = Floats({2, 5, 4});
  const TensorType one = Floats({});
  Refuses(NmsOp{}, {boxes, Floats({2, 5}), one, one}, "max_total is 0, expected 1 or more");
  Refuses(NmsOp{.max_total = 1, .window = true}, {boxes, Floats({2, 5}), one, one},
          "got 4 inputs, expected 5 (boxes, scores, score threshold, IoU threshold, window)");
  Refuses(NmsOp{.max_total = 1}, {boxes, Floats({2, 6}), one, one},
          "scores has shape [2, 6], expected one that ends in [5]");
  Refuses(NmsOp{.max_total = 1}, {boxes, Floats({2, 5}), Floats({3}), one},
          "score threshold has the leading axes [3], expected ones that broadcast to [2]");
  Refuses(NmsOp{.max_total = 1, .classes = NmsOp::Classes::kIdInput},
          {boxes, Floats({5}), one, one, Floats({5})},
          "class ids is float32[5], expected integers");
  Refuses(NmsOp{.max_total = 1}, {Floats({1LL << 32, 4}), Floats({1LL << 32}), one, one},
          "an image has 4294967296 scores, expected under 2^32");
}

}  // namespace
}  // namespace tensormill
