// Every field of every op changes a result here, so none can be lost on its way to the server.
#include <cmath>
#include <fstream>

#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

// The parameter is ClientOptions::use_direct.
class Ops : public testing::TestWithParam<bool> {
 protected:
  const Client client{ClientOptions{.address = SharedAddress(), .use_direct = GetParam()}};
  const Array x = Make<int32_t>({2, 3}, {1, -7, 5, 5, 2, 5});
  const Array with_nan = Make<float>({3}, {1, NAN, 3});
};
INSTANTIATE_TEST_SUITE_P(DirectAndGrpc, Ops, testing::Bool());

TEST_P(Ops, Reduce) {
  EXPECT_THAT(Values<int64_t>(client.Reduce(x, {.axes = {1}})), ElementsAre(-1, 12));
  EXPECT_THAT(Must(client.Reduce(x, {.axes = {0}, .keep_dims = true})).shape(), ElementsAre(1, 3));
  EXPECT_THAT(Values<double>(
                  client.Reduce(x, {ReduceKind::kMean, {0}, false, false, false, DType::kFloat64})),
              ElementsAre(3, -2.5, 5));
  EXPECT_THAT(
      Values<int64_t>(client.Reduce(x, {.kind = ReduceKind::kL1, .noop_with_empty_axes = true})),
      ElementsAre(1, 7, 5, 5, 2, 5));
  EXPECT_THAT(Values<float>(client.Reduce(with_nan, {.skip_nan = true})), ElementsAre(4));
  EXPECT_THAT(Values<int64_t>(client.Reduce(Counting({0, 2}), {.axes = {0}})), ElementsAre(0, 0));
}

TEST_P(Ops, DefaultTypesHoldTheResult) {
  const Fill picture{DType::kUInt8, {480, 640}, 201.0};
  EXPECT_THAT(Values<uint64_t>(client.Reduce(picture, {})), ElementsAre(480 * 640 * 201));
  EXPECT_THAT(Values<double>(client.Reduce(Counting({4}), {ReduceKind::kMean})), ElementsAre(1.5));
  EXPECT_THAT(Values<float>(client.Reorder(Make<uint8_t>({1}, {51}),
                                           {.arithmetic = ReorderOp::Affine{.divisor = {255}}})),
              ElementsAre(0.2F));
  const Array mask = Make<int64_t>({2}, {0, 1});
  EXPECT_THAT(Values<bool>(client.Map(mask, Fill{DType::kFloat64, {}, 0.5}, {MapKind::kGreater})),
              ElementsAre(false, true));
  EXPECT_THAT(Values<double>(client.Map(Make<float>({2}, {1.5, 2.5}), mask, {MapKind::kMultiply})),
              ElementsAre(0, 2.5));
}

TEST_P(Ops, AnArrayFixesTheResultsTypeAndAResidentDoesNot) {
  const Request sum = Request().Input(x).Step(ReduceOp{.axes = {1}});
  Array out = Counting({2});
  Must(client.Run(Request(sum).Output("", out)));
  EXPECT_THAT(Values(out), ElementsAre(-1, 12));
  Must(client.PutResident({"types/sums"}, out));
  Must(client.Run(Request(sum).Output("", ToResident{"types/sums"})));
  EXPECT_THAT(Values<int64_t>(client.GetResident("types/sums")), ElementsAre(-1, 12));
}

TEST_P(Ops, ImageIsToldOfABatch) {
  const Fill grey{DType::kUInt8, {48, 64, 1}};
  const auto pixels = [&](bool batch) {
    const Dims shape =
        Must(client.Image(grey, {.source = ImageOp::Format::kGray, .batch = batch})).shape();
    return Dims(shape.end() - 2, shape.end());
  };
  EXPECT_THAT(pixels(false), ElementsAre(48, 64));
  EXPECT_THAT(pixels(true), ElementsAre(64, 1));
}

TEST_P(Ops, IndexReduce) {
  using Form = IndexReduceOp::IndexForm;
  const auto indices = [&](const Operand& input, const IndexReduceOp& op) {
    return Values<int64_t>(Must(client.IndexReduce(input, op)).indices);
  };
  EXPECT_THAT(Values<int64_t>(client.ArgMax(x, {1})), ElementsAre(2, 0));
  EXPECT_THAT(Values<int64_t>(client.ArgMin(x)), ElementsAre(1));
  EXPECT_THAT(indices(x, {.axes = {1}, .last_tie = true}), ElementsAre(2, 2));
  EXPECT_THAT(indices(with_nan, {.skip_nan = true}), ElementsAre(2));
  EXPECT_THAT(indices(x, {.axes = {1}, .index_form = Form::kFlat}), ElementsAre(2, 3));
  EXPECT_THAT(indices(x, {.index_form = Form::kCoordinate, .coordinate_axis = 1}), ElementsAre(2));
  EXPECT_THAT(indices(x, {.kind = IndexReduceKind::kLastMatch,
                          .condition = Condition{Condition::Kind::kWithin, int64_t{3}, 1.0}}),
              ElementsAre(4));

  const Selection found = Must(client.IndexReduce(
      x, {.kind = IndexReduceKind::kAbsMax, .keep_dims = true, .index_dtype = DType::kUInt8}));
  EXPECT_THAT(found.indices.shape(), ElementsAre(1, 1));
  EXPECT_THAT(Values<uint8_t>(found.indices), ElementsAre(1));
  EXPECT_THAT(Values(found.values), ElementsAre(-7));
}

TEST_P(Ops, TopK) {
  const Selection top = Must(client.TopK(x, {.k = 2}));
  EXPECT_THAT(Values<int64_t>(top.indices), ElementsAre(2, 0, 0, 2));
  EXPECT_THAT(Values(top.values), ElementsAre(5, 1, 5, 5));
  const Selection bottom = Must(client.TopK(
      x, {.k = 1, .axis = 0, .smallest = true, .last_tie = true, .index_dtype = DType::kInt32}));
  EXPECT_THAT(Values(bottom.indices), ElementsAre(0, 0, 1));
}

TEST_P(Ops, ScatterAndGather) {
  const Array column = Make<int64_t>({2, 1}, {1, 1});
  const Fill one{DType::kInt32, {}, int64_t{1}};
  EXPECT_THAT(
      Values(client.Scatter(Fill{DType::kInt32, {3}}, column, one, {.kind = ScatterKind::kAdd})),
      ElementsAre(0, 2, 0));
  EXPECT_THAT(
      Values(client.Scatter(x, column, one, {.mode = ScatterOp::Mode::kElements, .axis = 1})),
      ElementsAre(1, 1, 5, 5, 1, 5));
  EXPECT_THAT(Values(client.Gather(x, column)), ElementsAre(5, 2, 5, 5, 2, 5));
  EXPECT_THAT(Values(client.Gather(x, column, {.mode = GatherOp::Mode::kElements, .axis = 1})),
              ElementsAre(-7, 2));
  EXPECT_THAT(Values(client.Gather(x, column, {.mode = GatherOp::Mode::kNd, .batch_dims = 1})),
              ElementsAre(-7, 2));
}

TEST_P(Ops, Map) {
  const Array row = Make<int32_t>({3}, {2, 2, 5});
  EXPECT_THAT(Values<bool>(client.Map(x, row, {MapKind::kGreaterEqual})),
              ElementsAre(false, false, true, true, true, true));
  EXPECT_THAT(Values<double>(client.Map(x, row, {MapKind::kDivide, DType::kFloat64})),
              ElementsAre(0.5, -3.5, 1, 2.5, 1, 1));
}

TEST_P(Ops, ReorderMoves) {
  using Op = ReorderOp;
  EXPECT_THAT(Values(client.Reorder(x, {.slices = {{1, 2, 0, -1}}, .flip = {0}})),
              ElementsAre(5, 2, 5, -7));
  const Array moved =
      Must(client.Reorder(x, {.arrange = Op::Permute{{1, 0}}, .reshape = Dims{-1}}));
  EXPECT_THAT(moved.shape(), ElementsAre(6));
  EXPECT_THAT(Values(moved), ElementsAre(1, 5, -7, 2, 5, 5));
  const Op::LayoutChange unblock{Op::Layout::kNchw8c, Op::Layout::kNchw, 2};
  EXPECT_THAT(Values(client.Reorder(Counting({1, 1, 1, 2, 8}), {.arrange = unblock})),
              ElementsAre(0, 8, 1, 9));
  const Array depth = Counting({1, 8, 1, 1});
  const Array space = Must(client.Reorder(depth, {.arrange = Op::Blocks{true, 2}}));
  EXPECT_THAT(Values(space), ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
  const Array back =
      Must(client.Reorder(space, {.arrange = Op::Blocks{false, 2, Op::Blocks::Order::kCrd}}));
  EXPECT_THAT(back.shape(), ElementsAre(1, 8, 1, 1));
  EXPECT_THAT(Values(back), ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
}

TEST_P(Ops, ReorderComputes) {
  using Op = ReorderOp;
  const Array real = Make<float>({3}, {1.5, -2.75, 300});
  const Fill half{DType::kFloat32, {}, 0.5};
  const Fill zero_point{DType::kInt8, {}, int64_t{1}};
  EXPECT_THAT(Values<double>(client.Reorder(
                  x, {.arithmetic = Op::Affine{.scale = {2, 3}, .shift = {1}}, .channel_axis = 0})),
              ElementsAre(3, -13, 11, 16, 7, 16));
  EXPECT_THAT(Values<float>(client.Reorder(real, {.arithmetic = Op::Affine{.divisor = {2}}})),
              ElementsAre(0.75, -1.375, 150));
  const Array quantized =
      Must(client.Reorder(real, {.arithmetic = Op::Quantize{}}, {half, zero_point}));
  EXPECT_THAT(Values<int8_t>(quantized), ElementsAre(4, -5, 127));
  EXPECT_THAT(Values<float>(
                  client.Reorder(quantized, {.arithmetic = Op::Dequantize{}}, {half, zero_point})),
              ElementsAre(1.5, -3, 63));
  EXPECT_THAT(Values<float>(client.Reorder(real, {.accumulate = 3}, {real})),
              ElementsAre(6, -11, 1200));
  EXPECT_THAT(
      Values(client.Reorder(real, {.dtype = DType::kInt32, .cast = {.round_nearest = true}})),
      ElementsAre(2, -3, 300));
  EXPECT_THAT(
      Values<uint8_t>(client.Reorder(x, {.dtype = DType::kUInt8, .cast = {.saturate = true}})),
      ElementsAre(1, 0, 5, 5, 2, 5));
}

TEST_P(Ops, StepsChainByNameOrInOrder) {
  Request request;
  request.Input("x", x)
      .Step(ReduceOp{.axes = {0}}, {"x"}, {"sums"})
      .Step(IndexReduceOp{}, {}, {"", "best"})
      .Output("best")
      .Output("sums");
  EXPECT_THAT(Must(client.Plan(request)),
              ElementsAre(TensorType{DType::kInt64, {}}, TensorType{DType::kInt64, {3}}));
  const Response response = Must(client.Run(request));
  EXPECT_THAT(response.names, ElementsAre("best", "sums"));
  EXPECT_THAT(Values<int64_t>(*response.Find("sums")), ElementsAre(6, -5, 10));
  EXPECT_EQ(response.Find("x"), nullptr);
  EXPECT_EQ(response.execution.device, "cpu");
  EXPECT_EQ(response.execution.kernels.size(), 2U);

  request.Input("x", Counting({2, 3}));
  EXPECT_THAT(Values<int64_t>(Must(client.Run(request)).outputs[0]), ElementsAre(7));
}

TEST_P(Ops, FailuresCarryTheServersCodeAndMessage) {
  EXPECT_THAT(client.Gather(x, Make<int64_t>({1}, {7})).status(),
              Fails(Code::kInvalidArgument, "step 0 (gather): indices[0] is 7"));
  EXPECT_THAT(client.ArgMax(x, {int64_t{1} << 32}).status(), Fails(Code::kInvalidArgument, "ax"));
  EXPECT_THAT(client.Run(Request().Input(x).Place(Placement::kGpu)).status(),
              Fails(Code::kUnavailable, "GPU"));
  const Client on_gpu(ClientOptions{.address = SharedAddress(), .placement = Placement::kGpu});
  EXPECT_THAT(on_gpu.ArgMax(x).status(), Fails(Code::kUnavailable, "GPU"));
  Must(on_gpu.Run(Request().Input(x).Place(Placement::kAuto)));
  EXPECT_THAT(client.Run(Request().Input(x).Timeout(absl::ZeroDuration())).status(),
              Fails(Code::kDeadlineExceeded, "timeout"));
  EXPECT_THAT(Values<int64_t>(client.ArgMax(x)), ElementsAre(2));
}

TEST_P(Ops, Residents) {
  const auto server = StartServer();
  const Client client(ClientOptions{.address = server->address(), .use_direct = GetParam()});
  const ResidentInfo made =
      Must(client.PutResident({.name = "ops/x", .if_version = 0, .ttl = absl::Hours(1)}, x));
  EXPECT_EQ(made.version, 1U);
  EXPECT_EQ(made.type, x.type());
  EXPECT_EQ(made.ttl, absl::Hours(1));
  EXPECT_THAT(client.PutResident({"ops/x", 0}, x).status(), Fails(Code::kAborted, "ops/x"));
  EXPECT_THAT(Values<int64_t>(client.Reduce(Resident{"ops/x"}, {})), ElementsAre(11));

  Request count;
  count.Input(Resident{"ops/count", Fill{DType::kInt32, {2}, int64_t{10}}})
      .Input(Counting({2}))
      .Step(MapOp{})
      .Output("", ToResident{"ops/count"});
  Must(client.Run(count));
  EXPECT_EQ(Must(client.Run(count)).residents.at(0).version, 2U);
  EXPECT_THAT(Values(client.GetResident("ops/count")), ElementsAre(10, 12));

  EXPECT_EQ(Must(client.ListResidents("ops/")).size(), 2U);
  EXPECT_THAT(client.DeleteResident("ops/count", 1), Fails(Code::kAborted, "version"));
  Must(client.DeleteResident("ops/count", 2));
  Must(client.DeleteResident("ops/x"));
  EXPECT_THAT(client.GetResident("ops/x").status(), Fails(Code::kNotFound, "ops/x"));
  EXPECT_THAT(Must(client.ListResidents("ops/")), IsEmpty());
}

TEST_P(Ops, NamedPipelinesAndInfo) {
  const std::filesystem::path models =
      std::filesystem::path(SharedAddress().substr(5)).parent_path() / "models";
  std::filesystem::create_directory(models);
  std::ofstream(models / "rows.txtpb") << R"(
    format_version: 1
    inputs { name: "x" dtype: INT32 shape: [-1, 3] }
    steps { reduce { op: SUM axes: 1 } outputs: "sums" }
    outputs { name: "sums" dtype: INT32 shape: -1 }
    outputs { name: "x" dtype: INT32 shape: [-1, 3] resident { name: "last" } })";
  const auto server = StartServer({"--models", models, "--memory-limit", "512MiB"});
  const Client served(server->address());

  Must(served.Health());
  const ServerInfo info = Must(served.Info());
  EXPECT_THAT(info.pipelines, testing::Contains("rows"));
  EXPECT_EQ(info.devices.at(0).name, "cpu");
  EXPECT_EQ(info.memory_limit_bytes, 512U << 20);
  const Response response = Must(served.Run(Request().Pipeline("rows").Input("x", x)));
  EXPECT_THAT(response.names, ElementsAre("sums"));
  EXPECT_THAT(Values(response.outputs.at(0)), ElementsAre(-1, 12));
  const Response large =
      Must(served.Run(Request().Pipeline("rows").Input(Counting({20000, 3})).Output("sums")));
  EXPECT_THAT(large.output_routes, ElementsAre(Route::kStaged));
  EXPECT_EQ(Values(large.outputs.at(0)).back(), 3 * 59998);
  EXPECT_THAT(Must(served.GetResident("last")).shape(), ElementsAre(20000, 3));
  EXPECT_THAT(served.Run(Request().Pipeline("colums").Input(x)).status(),
              Fails(Code::kNotFound, "colums"));
}

}  // namespace
}  // namespace tensormill::client
