// Resident tensors that last, grow and belong to a key, and named pipelines that take plain
// numbers.
#include <cstdlib>
#include <fstream>

#include "tests/client/fixture.h"
#include "tests/client/relay.h"

namespace tensormill::client {
namespace {

constexpr const char* kRepositoryPipelines = TENSORMILL_SOURCE_PATH "/pipelines";

// Serves `text` as the pipeline "test".
std::unique_ptr<ServerProcess> ServePipeline(const std::string& text) {
  std::string models = "/tmp/tensormill-test-XXXXXX";
  if (mkdtemp(models.data()) == nullptr) Must(absl::ErrnoToStatus(errno, models));
  std::ofstream(models + "/test.txtpb") << text;
  auto server = StartServer({"--models", models});
  std::filesystem::remove_all(models);
  return server;
}

TEST(State, LastsUnlessItIsTransient) {
  const auto server = StartServer();
  const Client client(server->address());
  const Array x = Counting({3});
  EXPECT_FALSE(Must(client.PutResident({.name = "kept", .durable = true}, x)).transient);
  EXPECT_TRUE(Must(client.PutResident({.name = "brief", .transient = true}, x)).transient);
  EXPECT_TRUE(Must(client.PutResident({.name = "brief"}, x)).transient);
  server->Stop(SIGKILL);
  Must(server->Start());

  EXPECT_THAT(Values(client.GetResident("kept")), ElementsAre(0, 1, 2));
  const std::vector<ResidentInfo> residents = Must(client.ListResidents());
  ASSERT_EQ(residents.size(), 1U);
  EXPECT_FALSE(residents[0].lost);
  const ServerInfo::Store store = Must(client.Info()).store;
  EXPECT_THAT(store.directory, testing::StartsWith(server->directory()));
  EXPECT_EQ(store.save_interval, absl::Seconds(30));
  EXPECT_THAT(store.failure, IsEmpty());
}

TEST(State, StartsFromAnInputAndBelongsToItsKey) {
  const Client client(SharedAddress());
  const auto add = [&](const std::string& key, const Resident& total, const Array& x) {
    return Must(client.Run(Request()
                               .Input("total", total)
                               .Input("x", x)
                               .Step(MapOp{})
                               .Output("", ToResident{"state/total"})
                               .StateKey(key)));
  };
  const Resident copy{.name = "state/total", .initial_from = "x", .dtype = DType::kInt64};
  const Resident tens{"state/total", Fill{DType::kInt32, {}, 10.0}, "x"};
  EXPECT_EQ(add("door", copy, Counting({3})).residents.at(0).name, "state/total@door");
  add("yard", tens, Counting({2}));
  add("door", copy, Counting({3}));
  EXPECT_THAT(Values<int64_t>(client.GetResident("state/total@door")), ElementsAre(0, 3, 6));
  EXPECT_THAT(Values(client.GetResident("state/total@yard")), ElementsAre(10, 11));
}

TEST(State, EachReadSeesAllThatWasAppended) {
  const Client client(SharedAddress());
  for (int64_t rows = 1; rows <= 6; ++rows) {
    Must(client.PutResident({.name = "state/rows", .append = true}, Counting({1, 10000})));
    const Response read = Must(client.Run(Request().Input(Resident{"state/rows"})));
    EXPECT_THAT(read.outputs.at(0).shape(), ElementsAre(rows, 10000));
    EXPECT_EQ(Values(read.outputs.at(0)).back(), 9999);
    EXPECT_THAT(read.output_routes, ElementsAre(Route::kStaged));
  }
}

TEST(State, AStreamReadsAPipelinesStateWhateverItsSize) {
  const auto server = ServePipeline(R"(
    format_version: 2
    inputs { name: "x" dtype: INT32 shape: -1 }
    inputs { name: "old" dtype: INT32 shape: -1 default_value { resident { name: "kept" } } }
    steps { inputs: "old" outputs: "copy" reorder {} }
    outputs { name: "copy" dtype: INT32 shape: -1 })");
  const Client client(server->address());
  const Request read = Request().Pipeline("test").Input(Counting({20000})).Output("copy");
  Stream stream = client.OpenStream();
  for (const int64_t size : {20000, 90000, 5, 200000}) {
    Must(client.PutResident({"kept"}, Counting({size})));
    Must(stream.Send(read));
    EXPECT_TRUE(Values(Must(stream.Receive()).outputs.at(0)) == Values(Counting({size}))) << size;
    EXPECT_TRUE(Values(Must(client.Run(read)).outputs.at(0)) == Values(Counting({size}))) << size;
  }
}

TEST(Pipelines, OneWithNoStateReturnsThroughSharedMemoryOnAStream) {
  const auto server = ServePipeline(R"(
    format_version: 2
    inputs { name: "x" dtype: INT32 shape: -1 }
    inputs { name: "step" dtype: INT32 }
    steps { outputs: "y" map { op: ADD } }
    outputs { name: "y" dtype: INT32 shape: -1 })");
  Stream stream = Client(server->address()).OpenStream();
  Request request = Request().Pipeline("test").Input("x", Counting({20000})).Output("y");
  for (const int step : {1, 2}) {
    Must(stream.Send(request.Input("step", step)));
    const Response response = Must(stream.Receive());
    EXPECT_EQ(Values(response.outputs.at(0)).back(), 19999 + step);
    EXPECT_THAT(response.output_routes, ElementsAre(step == 1 ? Route::kInline : Route::kStaged));
  }
}

TEST(Pipelines, AStreamSpreadsTheirCallsOnlyOnceTheyHaveShownNoState) {
  const auto server = ServePipeline(R"(
    format_version: 2
    inputs { name: "x" dtype: INT32 default_value { resident { name: "kept" } } }
    steps { outputs: "y" reorder {} }
    outputs { name: "y" dtype: INT32 })");
  const Relay relay(server->socket_path());
  Stream stream = Client(relay.address()).OpenStream();
  for (int round = 0; round < 2; ++round) {
    for (int64_t i = 0; i < 10; ++i) {
      Must(stream.Send(Request().Input(Fill{DType::kInt32, {}, i}).Output("", ToResident{"kept"})));
      Must(stream.Send(Request().Pipeline("test")));
    }
    for (int i = 0; i < 10; ++i) {
      Must(stream.Receive());
      EXPECT_THAT(Values(Must(stream.Receive()).outputs.at(0)), ElementsAre(i));
    }
  }
  for (const int connections : {1, 4}) {
    for (int i = 0; i < 10; ++i) Must(stream.Send(Request().Pipeline("test").Input("x", i)));
    while (stream.pending() > 0) Must(stream.Receive());
    EXPECT_EQ(relay.connections(), connections);
  }
}

TEST(Pipelines, PlainNumbersTakeTheDeclaredType) {
  const auto server = StartServer({"--models", kRepositoryPipelines});
  const Client client(server->address());
  // Two boxes apart, of one class, with the scores 0.9 and 0.8.
  Array heads = Must(Array::Zeros(DType::kFloat32, {1, 5, 8}));
  const Array two = Make<float>({1, 5, 2}, {25, 75, 25, 75, 10, 10, 10, 10, 0.9, 0.8});
  Must(Copy(two.view(), heads.view().Slice(2, 0, 2)));
  Request request;
  request.Pipeline("yolo_detections")
      .Input("heads", heads)
      .Input("score_threshold", 0.85)
      .Input("window", {0, 0, 100, 50});
  const Response response = Must(client.Run(request));
  EXPECT_THAT(response.names, ElementsAre("detections", "count", "truncated"));
  EXPECT_THAT(Values<int64_t>(*response.Find("count")), ElementsAre(1));
  const std::vector<float> rows = Values<float>(*response.Find("detections"));
  EXPECT_THAT(std::vector(rows.begin(), rows.begin() + 6),
              testing::Pointwise(testing::FloatEq(), {0.F, 0.9F, 0.4F, 0.2F, 0.6F, 0.3F}));
}

}  // namespace
}  // namespace tensormill::client
