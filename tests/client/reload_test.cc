// A client that lives on while someone else has the server reload a pipeline.
#include "absl/strings/str_cat.h"
#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

class Reloads : public testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kCount = 20000;  // So many elements go through shared memory.

  ~Reloads() override { std::filesystem::remove_all(folder_); }

  static std::string NewFolder() {
    std::string path = testing::TempDir() + "tensormill-test-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("no folder can be made");
    return path;
  }

  ReloadReport Publish(const std::string& rest) const {
    std::ofstream(folder_ + "/p.txtpb")
        << R"(format_version: 2 inputs { name: "x" dtype: INT32 shape: -1 })" << rest;
    return Must(
        Client(ClientOptions{.address = server_->address(), .use_direct = GetParam()}).Reload());
  }

  // Its output "y" has its input so many times.
  void PublishRepeater(int times) const {
    std::string inputs;
    for (int i = 0; i < times; ++i) inputs += R"(inputs: "x" )";
    ASSERT_THAT(Publish(absl::StrCat("steps {", inputs, R"(outputs: "y" concat {} })",
                                     R"(outputs { name: "y" dtype: INT32 shape: -1 })"))
                    .errors,
                IsEmpty());
  }

  static std::vector<int32_t> Repeated(const Array& x, int times) {
    std::vector<int32_t> all;
    for (int i = 0; i < times; ++i) std::ranges::copy(Values(x), std::back_inserter(all));
    return all;
  }

  const std::string folder_ = NewFolder();
  const std::unique_ptr<ServerProcess> server_ = StartServer({"--models", folder_});
  const Client client_{ClientOptions{.address = server_->address(), .use_direct = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(DirectOrGrpc, Reloads, testing::Bool());

TEST_P(Reloads, TheReportAndTheInfoHaveABrokenFile) {
  PublishRepeater(1);
  const ReloadReport report = Publish("\nnonsense");
  ASSERT_EQ(report.errors.size(), 1);
  EXPECT_THAT(report.errors[0].message, HasSubstr("p.txtpb:2: "));
  EXPECT_TRUE(report.errors[0].old_version_serves);
  const ServerInfo info = Must(client_.Info());
  EXPECT_EQ(info.model_errors.at(0).name, "p");
  EXPECT_EQ(info.pipeline_details.at(0).inputs.at(0).type, (TensorType{DType::kInt32, {-1}}));
}

TEST_P(Reloads, AResultMayGrowAndShrink) {
  const Array x = Counting({kCount});
  const Request request = Request().Pipeline("p").Input(x).Output("y");
  for (const int times : {1, 40, 2, 0, 90}) {
    if (times == 0) {
      std::filesystem::remove(folder_ + "/p.txtpb");
      EXPECT_THAT(Must(client_.Reload()).removed, ElementsAre("p"));
      EXPECT_THAT(client_.Run(request).status(), Fails(Code::kNotFound, "unknown"));
      continue;
    }
    PublishRepeater(times);
    for (int i = 0; i < 4; ++i) {
      const Response response = Must(client_.Run(request));
      EXPECT_EQ(Values(response.outputs.at(0)), Repeated(x, times));
      EXPECT_THAT(response.output_routes,
                  ElementsAre(GetParam() ? Route::kStaged : Route::kInline));
    }
  }
}

TEST_P(Reloads, AStreamRunsEachRequestWithTheInputThatItHad) {
  Stream stream = client_.OpenStream();
  for (const int64_t count : {int64_t{3}, kCount}) {
    Array x = Counting({count});
    const Request request =
        Request().Pipeline("p").Input(x.view().Slice(0, {}, {}, -1)).Output("y");
    for (const int times : {1, 1, 1, 10, 10, 2}) {
      PublishRepeater(times);
      std::vector<std::vector<int32_t>> expected;
      for (int i = 0; i < 6; ++i) {
        ++x.values<int32_t>()[0];
        std::ranges::reverse(expected.emplace_back(Repeated(x, times)));
        Must(stream.Send(request));
      }
      for (const std::vector<int32_t>& values : expected) {
        EXPECT_EQ(Values(Must(stream.Receive()).outputs.at(0)), values);
      }
    }
  }
}

TEST_P(Reloads, AStreamKeepsTheOrderOfAPipelineThatGainsState) {
  PublishRepeater(1);
  Stream stream = client_.OpenStream();
  const auto send = [&](int32_t value) {
    Must(stream.Send(Request().Pipeline("p").Input(Make<int32_t>({1}, {value}))));
  };
  send(0);
  Must(stream.Receive());
  Publish(R"(steps { outputs: "y" reorder {} }
             outputs { name: "y" dtype: INT32 shape: -1 resident { name: "log" append: true } })");
  for (int i = 0; i < 50; ++i) send(i);
  Must(stream.Receive());
  for (int i = 50; i < 100; ++i) send(i);
  while (stream.pending() > 0) Must(stream.Receive());
  EXPECT_EQ(Values(client_.GetResident("log")), Values(Counting({100})));
}

}  // namespace
}  // namespace tensormill::client
