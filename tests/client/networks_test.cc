// Networks through the C++ client. tests/e2e/test_clients_networks.py makes the files in
// $TENSORMILL_TEST_MODELS, describes them, and runs this.
#include <cstdlib>

#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

constexpr int64_t kLarge = 20000;  // So many elements go through shared memory.

std::filesystem::path Models() {
  const char* folder = std::getenv("TENSORMILL_TEST_MODELS");
  if (folder == nullptr) throw std::runtime_error("TENSORMILL_TEST_MODELS is not set");
  return folder;
}

Array Ones(const Dims& shape, int64_t count) {
  Array array = Must(Array::Zeros(DType::kFloat32, shape));
  std::fill_n(array.values<float>().begin(), count, 1.0F);
  return array;
}

class Networks : public testing::TestWithParam<bool> {
 protected:
  static const ServerProcess& Server() {
    static const auto server = StartServer({"--models", Models()});
    return *server;
  }

  const Client client_{ClientOptions{.address = Server().address(), .use_direct = GetParam()}};
  const Array a_ = Make<float>({1, 2}, {5, 7});
  const Array b_ = Make<int32_t>({1, 2}, {1, 2});
};

INSTANTIATE_TEST_SUITE_P(DirectOrGrpc, Networks, testing::Bool());

TEST_P(Networks, OutputsHaveTheirNames) {
  const Response response = Must(client_.Model({a_, b_}, {.name = "pair"}));
  ASSERT_THAT(response.names, ElementsAre("sum", "difference"));
  EXPECT_THAT(Values<float>(*response.Find("sum")), ElementsAre(6, 9));
  EXPECT_THAT(Values<float>(*response.Find("difference")), ElementsAre(4, 5));

  const Response chosen = Must(client_.Model(
      {b_, a_}, {.name = "pair", .input_names = {"b", "a"}, .output_names = {"difference"}}));
  ASSERT_THAT(chosen.names, ElementsAre("difference"));
  EXPECT_THAT(Values<float>(chosen.outputs[0]), ElementsAre(4, 5));
}

TEST_P(Networks, TheReplySaysWhereEachRan) {
  Request request;
  request.Input(a_).Step(UnaryOp{.kind = UnaryKind::kNeg}).Step(ModelOp{.name = "twice"});
  const Response response = Must(client_.Run(request));
  EXPECT_THAT(Values<float>(response.outputs.at(0)), ElementsAre(-10, -14));
  ASSERT_EQ(response.execution.networks.size(), 1);
  const Execution::Network& ran = response.execution.networks[0];
  EXPECT_EQ(ran.step, 1);
  EXPECT_EQ(ran.name, "twice");
  EXPECT_EQ(ran.device, "cpu");
  EXPECT_EQ(ran.batch_size, 1);
  EXPECT_GT(ran.compute, absl::ZeroDuration());
}

TEST_P(Networks, SizesMayChangeFromRunToRun) {
  Array x = Must(client_.SharedArray(DType::kFloat32, {kLarge}));
  const Request by_step = Request().Input(x).Step(ModelOp{.name = "nonzero"});
  const Request by_name = Request().Pipeline("nonzero").Input(x).Output("indices");
  for (const int64_t count : {int64_t{3}, kLarge, int64_t{0}, kLarge / 2}) {
    std::ranges::copy(Ones({kLarge}, count).values<float>(), x.values<float>().begin());
    for (const Request* request : {&by_step, &by_name}) {
      const Response response = Must(client_.Run(*request));
      std::vector<int64_t> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      EXPECT_EQ(response.outputs.at(0).type(), (TensorType{DType::kInt64, {1, count}}));
      EXPECT_EQ(Values<int64_t>(response.outputs[0]), expected);
      EXPECT_THAT(response.input_routes, ElementsAre(GetParam() ? Route::kShared : Route::kInline));
      EXPECT_THAT(response.output_routes, ElementsAre(Route::kInline));
    }
  }
  EXPECT_THAT(Must(client_.Plan(by_step)), ElementsAre(TensorType{DType::kInt64, {-1, -1}}));
}

TEST_P(Networks, AFileMayDeclareWrongSizes) {
  const Array x = Ones({kLarge}, kLarge);
  Stream stream = client_.OpenStream();
  for (const Request& request : {Request().Input(x).Step(ModelOp{.name = "wrong"}),
                                 Request().Pipeline("wrong").Input(x).Output("y")}) {
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(Values<float>(Must(client_.Run(request)).outputs.at(0)), std::vector(kLarge, 1.0F));
      Must(stream.Send(request));
      EXPECT_EQ(Values<float>(Must(stream.Receive()).outputs.at(0)), std::vector(kLarge, 1.0F));
    }
  }
}

TEST_P(Networks, ARequestRunsThoughItsPlanFailsByAGuess) {
  const Array x = Ones({kLarge}, kLarge);
  Request by_steps;
  by_steps.Input("x", x)
      .Step(ModelOp{.name = "nonzero"}, {"x"}, {"indices"})
      .Step(MapOp{}, {"indices", "x"});
  for (const Request& request : {by_steps, Request().Pipeline("guessed").Input(x).Output("y")}) {
    EXPECT_EQ(client_.Plan(request).status().code(), Code::kInvalidArgument);
    EXPECT_EQ(Must(client_.Run(request)).outputs.at(0).type().shape, (Dims{1, kLarge}));
  }
}

TEST_P(Networks, MaxSizePadsAndRefuses) {
  const Array x = Make<float>({4}, {0, 1, 0, 1});
  const Response response = Must(client_.Model({x}, {.name = "nonzero", .max_size = 3}));
  ASSERT_THAT(response.names, ElementsAre("indices", "sizes"));
  EXPECT_THAT(Values<int64_t>(response.outputs[0]), ElementsAre(1, 3, 0));
  EXPECT_THAT(Values<int64_t>(response.outputs[1]), ElementsAre(2));
  EXPECT_THAT(client_.Model({x}, {.name = "nonzero", .max_size = 1}).status(),
              Fails(Code::kInvalidArgument, "max_size"));
}

TEST_P(Networks, AResultGoesToItsDestination) {
  Array y = Must(client_.SharedArray(DType::kFloat32, {kLarge}));
  const Response response = Must(client_.Run(
      Request().Input(Ones({kLarge}, kLarge)).Step(ModelOp{.name = "wrong"}).Output("", y)));
  EXPECT_EQ(Values<float>(y), std::vector(kLarge, 1.0F));
  EXPECT_THAT(response.output_routes, ElementsAre(GetParam() ? Route::kShared : Route::kInline));
}

TEST_P(Networks, ErrorsNameTheirCause) {
  EXPECT_THAT(client_.Model({a_}, {.name = "absent"}).status(), Fails(Code::kNotFound, "absent"));
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(client_.Model({a_, a_}, {.name = "pair"}).status(),
                Fails(Code::kInvalidArgument, "expected int32"));
  }
}

TEST_P(Networks, InfoListsThem) {
  const std::vector<ServerInfo::Network> networks = Must(client_.Info()).networks;
  const auto pair = std::ranges::find(networks, "pair", &ServerInfo::Network::name);
  ASSERT_NE(pair, networks.end());
  ASSERT_EQ(pair->inputs.size(), 2);
  EXPECT_EQ(pair->inputs[1].name, "b");
  EXPECT_EQ(pair->inputs[1].type, (TensorType{DType::kInt32, {-1, 2}}));
  EXPECT_EQ(pair->outputs.at(1).name, "difference");
  EXPECT_EQ(pair->device, "cpu");
  EXPECT_THAT(pair->failure, IsEmpty());
  const auto corrupt = std::ranges::find(networks, "corrupt", &ServerInfo::Network::name);
  ASSERT_NE(corrupt, networks.end());
  EXPECT_THAT(corrupt->device, IsEmpty());
  EXPECT_THAT(corrupt->failure, HasSubstr("corrupt"));
}

TEST_P(Networks, AFileMayChangeAcrossARestart) {
  const std::filesystem::path folder = Server().directory() + "/changing";
  std::filesystem::create_directory(folder);
  const auto install = [&](const char* file) {
    std::filesystem::copy_file(Models() / file, folder / "net.onnx",
                               std::filesystem::copy_options::overwrite_existing);
  };
  install("wrong.onnx");
  const auto server = StartServer({"--models", folder});
  const Client client(ClientOptions{.address = server->address(), .use_direct = GetParam()});
  const Array x = Ones({2}, 2);
  EXPECT_THAT(Must(client.Model({x}, {.name = "net"})).names, ElementsAre("y"));
  server->Stop(SIGTERM);
  install("nonzero.onnx");
  Must(server->Start());
  EXPECT_THAT(Must(client.Model({x}, {.name = "net"})).names, ElementsAre("indices"));
}

TEST_P(Networks, AReloadMayAddAnOutput) {
  const std::filesystem::path folder = Server().directory() + "/growing";
  std::filesystem::create_directory(folder);
  const auto server = StartServer({"--models", folder});
  const Client client(ClientOptions{.address = server->address(), .use_direct = GetParam()});
  const auto names_with = [&](const char* file) {
    std::filesystem::remove(folder / "net.onnx");
    std::filesystem::copy_file(Models() / file, folder / "net.onnx");
    Must(Client(server->address()).Reload());
    return Must(client.Model({a_, b_}, {.name = "net"})).names;
  };
  EXPECT_THAT(names_with("pair_sum.onnx"), ElementsAre("sum"));
  EXPECT_THAT(names_with("pair.onnx"), ElementsAre("sum", "difference"));
  EXPECT_THAT(names_with("pair_sum.onnx"), ElementsAre("sum"));
}

}  // namespace
}  // namespace tensormill::client
