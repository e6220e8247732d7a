// What becomes of each AMD GPU, on hosts whose /sys and /dev are made up.
#include "kernels/gpu/vendor/amd_choice.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensormill::gpu::vendor {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

// As the Dockerfile has them.
constexpr char kImageTargets[] =
    "gfx900 gfx906 gfx90a gfx1010 gfx1030 gfx1100 gfx1101 gfx1102 gfx1103";
const HipBuild kImage{507, kImageTargets, true};
const HipBuild kNewImage{
    702, absl::StrCat(kImageTargets, " gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201"), true};
const HipBuild kDebian12{502, "gfx90a:xnack- gfx1030", false};

struct Chip {
  int version;  // as the kernel gives it
  int simds = 120;
};
constexpr Chip kRaphael{100306, 4};
constexpr Chip kCezanne{90012, 32};
constexpr Chip kPhoenix{110003, 24};
constexpr Chip kStrix{110500, 32};

class AmdGpus : public testing::Test {
 protected:
  ~AmdGpus() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text = "") const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }
  void WriteNode(int node, const std::string& text) const {
    Write(absl::StrCat("/sys/devices/virtual/kfd/kfd/topology/nodes/", node, "/properties"), text);
  }
  void WritePci(int bus, const std::string& vendor, const std::string& kind) const {
    Write(absl::StrCat("/sys/bus/pci/devices/0000:0", bus, ":00.0/vendor"), vendor + "\n");
    Write(absl::StrCat("/sys/bus/pci/devices/0000:0", bus, ":00.0/class"), kind + "\n");
  }

  // The first is on bus 1 with renderD128, and so on.
  AmdHost Plug(const std::vector<Chip>& chips) const {
    std::filesystem::remove_all(root_);
    Write("/dev/kfd");
    WriteNode(0, "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n");
    for (int node = 1; const Chip& chip : chips) {
      WriteNode(node, absl::StrCat("cpu_cores_count 0\nsimd_count ", chip.simds,
                                   "\ngfx_target_version ", chip.version, "\nlocation_id ",
                                   node << 8, "\ndomain 0\ndrm_render_minor ", 127 + node,
                                   "\nunique_id ", 0xABCD'0000'0000'0000 + node, "\n"));
      Write(absl::StrCat("/dev/dri/renderD", 127 + node));
      WritePci(node++, "0x1002", "0x030000");
    }
    return ReadAmdHost(root_);
  }

  // What the runtime is shown, and then the last words of each line of the log.
  static std::string Outcome(const AmdHost& host, const HipBuild& build,
                             const Environment& given = {}) {
    AmdChoice choice = ChooseAmdGpus(host, build, given);
    std::vector<std::string> parts;
    if (choice.starts_runtime) {
      parts.push_back("uses " + choice.environment.at("ROCR_VISIBLE_DEVICES").value_or("all"));
      if (const auto label = choice.environment.at("HSA_OVERRIDE_GFX_VERSION")) {
        parts.back() += " as " + *label;
      }
      EXPECT_FALSE(choice.environment.at("HIP_VISIBLE_DEVICES"));
      EXPECT_FALSE(choice.environment.at("CUDA_VISIBLE_DEVICES"));
    }
    for (const std::string& line : choice.left_out) {
      parts.push_back(line.substr(line.rfind(": ") + 2));
    }
    return absl::StrJoin(parts, " | ");
  }

  const std::string root_ = testing::TempDir() + "tensormill-amd-" + std::to_string(getpid());
};

TEST_F(AmdGpus, EachAloneIsUsedOrGetsItsStep) {
  // "targets" stands for a build with this one, "5.7" and "6.4" for one that needs such a HIP too,
  // and "suite" for an image with a newer HIP.
  const struct {
    const char* target;
    int version;
    std::array<std::string, 3> outcomes;
  } rows[] = {
      // clang-format off
      //                   kDebian12 kImage     kNewImage
      {"gfx900",   90000, {"targets", "itself",  "itself"}},
      {"gfx902",   90002, {"targets", "9.0.0",   "9.0.0"}},
      {"gfx904",   90004, {"targets", "targets", "suite"}},
      {"gfx906",   90006, {"targets", "itself",  "itself"}},
      {"gfx908",   90008, {"targets", "targets", "suite"}},
      {"gfx90a",   90010, {"itself",  "itself",  "itself"}},
      {"gfx90c",   90012, {"targets", "9.0.0",   "9.0.0"}},
      {"gfx1010", 100100, {"targets", "itself",  "itself"}},
      {"gfx1011", 100101, {"targets", "10.1.0",  "10.1.0"}},
      {"gfx1012", 100102, {"targets", "10.1.0",  "10.1.0"}},
      {"gfx1013", 100103, {"targets", "10.1.0",  "10.1.0"}},
      {"gfx1030", 100300, {"itself",  "itself",  "itself"}},
      {"gfx1031", 100301, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1032", 100302, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1033", 100303, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1034", 100304, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1035", 100305, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1036", 100306, {"10.3.0",  "10.3.0",  "10.3.0"}},
      {"gfx1100", 110000, {"5.7",     "itself",  "itself"}},
      {"gfx1101", 110001, {"5.7",     "itself",  "itself"}},
      {"gfx1102", 110002, {"5.7",     "itself",  "itself"}},
      {"gfx1103", 110003, {"5.7",     "itself",  "itself"}},
      {"gfx1150", 110500, {"6.4",     "suite",   "itself"}},
      {"gfx1151", 110501, {"6.4",     "suite",   "itself"}},
      {"gfx1152", 110502, {"6.4",     "suite",   "itself"}},
      {"gfx1153", 110503, {"6.4",     "suite",   "itself"}},
      {"gfx1200", 120000, {"6.4",     "suite",   "itself"}},
      {"gfx1201", 120001, {"6.4",     "suite",   "itself"}},
      // clang-format on
  };
  const HipBuild builds[] = {kDebian12, kImage, kNewImage};
  for (const auto& [target, version, outcomes] : rows) {
    const AmdHost host = Plug({{version}});
    const std::string list = absl::StrCat("HIP_TARGETS='", target, "'");
    for (int i = 0; i < 3; ++i) {
      std::map<std::string, std::string> meanings = {
          {"itself", "uses 0"},
          {"targets", (i == 0 ? "build with -DTENSORMILL_" : "build the image with ") + list},
          {"5.7", "build with HIP 5.7 or later and -DTENSORMILL_" + list},
          {"6.4", "build with HIP 6.4 or later and -DTENSORMILL_" + list},
          {"suite", "build the image with HIP_SUITE=experimental " + list}};
      meanings.emplace(outcomes[i], "uses 0 as " + outcomes[i]);
      EXPECT_EQ(Outcome(host, builds[i]), meanings[outcomes[i]]) << target << ", build " << i;
    }
  }
}

TEST_F(AmdGpus, ACardComesBeforeIntegratedGraphics) {
  const std::string build = "build the image with HIP_TARGETS=";
  const std::string suite = "build the image with HIP_SUITE=experimental HIP_TARGETS=";
  const std::pair<std::vector<Chip>, std::string> rows[] = {
      {{{110000}, kPhoenix}, "uses 0,1"},
      {{{100301}, kRaphael}, "uses 0,1 as 10.3.0"},
      {{kRaphael, {100300}}, "uses 0,1 as 10.3.0"},
      {{{110001}, kRaphael}, "uses 0 | " + build + "'gfx1101;gfx1036'"},
      {{kCezanne, {110002}}, "uses 1 | " + build + "'gfx90c;gfx1102'"},
      {{kCezanne, {100302}}, "uses 1 as 10.3.0 | " + build + "'gfx90c;gfx1032'"},
      {{kPhoenix, {100301}}, "uses 1 as 10.3.0 | " + build + "'gfx1103;gfx1031'"},
      {{kStrix, {110000}}, "uses 1 | " + suite + "'gfx1150;gfx1100'"},
      // ROCm gives a number even to a card that it ignores.
      {{{120001}, kRaphael}, "uses 1 as 10.3.0 | " + suite + "'gfx1201;gfx1036'"},
  };
  for (const auto& [chips, outcome] : rows) EXPECT_EQ(Outcome(Plug(chips), kImage), outcome);
}

TEST_F(AmdGpus, TheStepForAnyTwoBringsInBoth) {
  const int versions[] = {90000, 90006, 90012, 100102, 100301, 100306, 110003, 110500, 120001};
  for (const int first : versions) {
    for (const int second : versions) {
      const AmdHost host = Plug({{first}, {second, 4}});
      for (HipBuild build : {kDebian12, kImage, kNewImage}) {
        const std::vector<std::string> lines = ChooseAmdGpus(host, build, {}).left_out;
        if (!lines.empty()) {
          const std::string& step = lines.back();
          build.targets = step.substr(step.find("='") + 2);
          std::ranges::replace_if(
              build.targets, [](char letter) { return letter == ';' || letter == '\''; }, ' ');
          if (build.in_image) build.version = step.find("HIP_SUITE") == step.npos ? 507 : 702;
          if (step.find("HIP 5.7 or") != step.npos) build.version = 507;
          if (step.find("HIP 6.4 or") != step.npos) build.version = 604;
        }
        EXPECT_EQ(ChooseAmdGpus(host, build, {}).used.size(), 2) << first << " and " << second;
      }
    }
  }
}

TEST_F(AmdGpus, CodeForACardThatHipDropsIsOfNoUse) {
  EXPECT_THAT(ChooseAmdGpus(Plug({kStrix}), {507, "gfx1150", false}, {}).left_out,
              ElementsAre("gfx1150 at 0000:01:00.0 is too new for this HIP: build with HIP 6.4 or "
                          "later and -DTENSORMILL_HIP_TARGETS='gfx1150'"));
}

TEST_F(AmdGpus, AUsersOverrideHoldsUnlessItIsWorseThanNone) {
  const std::tuple<std::vector<Chip>, const char*, const char*> rows[] = {
      {{kStrix}, "11.0.0", "uses 0 as 11.0.0"},
      {{kPhoenix}, "11.0.2", "uses 0 as 11.0.2"},
      {{{110000}, kRaphael}, "10.3.0", "uses 0 | build"},
      {{{110000}, kRaphael}, "11.0.0", "uses 0 as 11.0.0 | build"},
      {{{120001}}, "11.0.0", "build"},
      {{{100100}}, "10.3.0", "uses 0"},
      {{{100300}}, "10.3.1", "uses 0"},
      {{{100300}}, "", "uses 0"},
      {{{100300}}, "gfx1030", "uses 0"},
      {{{100300}}, "10.3.0x", "uses 0"},
  };
  for (const auto& [chips, value, expected] : rows) {
    const std::string outcome = Outcome(Plug(chips), kImage, {{"HSA_OVERRIDE_GFX_VERSION", value}});
    EXPECT_EQ(outcome.substr(0, outcome.find(" the image")), expected) << value;
  }
}

TEST_F(AmdGpus, AUsersListsAreObeyedInTheirOwnNumbering) {
  const AmdHost host = Plug({{110000}, kRaphael, {110002}});
  const std::string rocr = "ROCR_VISIBLE_DEVICES", hip = "HIP_VISIBLE_DEVICES";
  const std::string add = " | set " + rocr + "=";
  const std::pair<Environment, std::string> rows[] = {
      {{{rocr, "2, 0"}}, "uses 2,0" + add + "2,0,1"},
      {{{rocr, "1"}}, "uses 1 as 10.3.0" + add + "1,0" + add + "1,2"},
      {{{rocr, "gpu-abcd000000000003,0"}}, "uses 2,0" + add + "2,0,1"},
      {{{rocr, "0,2,7,1"}}, "uses 0,2" + add + "0,2,1"},
      {{{rocr, "0,2,GPU-ABCD"}}, "uses 0,2" + add + "0,2,1"},
      {{{rocr, ""}}, "set " + rocr + "=0" + add + "1" + add + "2"},
      {{{rocr, "2,0"}, {hip, "1"}}, "uses 0" + add + "2,0,1 | set " + hip + "=1,0"},
      {{{hip, ""}, {"CUDA_VISIBLE_DEVICES", "0,2"}}, "uses 0,2 | set " + hip + "=0,2,1"},
  };
  for (const auto& [given, outcome] : rows) EXPECT_EQ(Outcome(host, kImage, given), outcome);
}

TEST_F(AmdGpus, OneThatAContainerLacksHasNoNumber) {
  Plug({kRaphael, {110000}});
  std::filesystem::remove(root_ + "/dev/dri/renderD128");
  EXPECT_EQ(Outcome(ReadAmdHost(root_), kImage), "uses 0 | give the container that device");
  // A cgroup lets nothing be read of a GPU that it denies.
  WriteNode(1, "");
  EXPECT_EQ(Outcome(ReadAmdHost(root_), kImage), "uses 0");
  WriteNode(2, "");
  EXPECT_THAT(ChooseAmdGpus(ReadAmdHost(root_), kImage, {}).left_out,
              ElementsAre("/dev/dri is missing or barred here: give the container that device"));
  std::filesystem::remove(root_ + "/dev/kfd");
  EXPECT_THAT(ChooseAmdGpus(ReadAmdHost(root_), kImage, {}).left_out,
              ElementsAre("/dev/kfd is missing or barred here: give the container that device"));
}

// No file refuses root, so the errors are put in by hand. test_images.py has real ones.
TEST_F(AmdGpus, AFileOfAnotherGroupStopsThemAll) {
  AmdHost host = Plug({{110000}, {110000}});
  host.gpus[1].render_node = {"/dev/dri/renderD129", EACCES, 44};
  EXPECT_EQ(Outcome(host, kImage), "add the server's user to that group");
  EXPECT_THAT(ChooseAmdGpus(host, kImage, {}).left_out,
              ElementsAre(testing::HasSubstr("/dev/dri/renderD129 belongs to group 44")));
  host.kfd = {"/dev/kfd", EACCES, 105};
  EXPECT_THAT(ChooseAmdGpus(host, kImage, {}).left_out,
              ElementsAre("/dev/kfd belongs to group 105: add the server's user to that group"));
}

TEST_F(AmdGpus, ACardThatTheKernelDoesNotOfferIsFoundOnPci) {
  Plug({kRaphael});
  WritePci(5, "0x1002", "0x030000");
  WritePci(6, "0x1002", "0x040300");  // its sound
  WritePci(7, "0x10de", "0x030000");
  WritePci(8, "0x1002", "0x030000");
  Write("/sys/bus/pci/devices/0000:08:00.0/uevent", "DRIVER=vfio-pci\nPCI_CLASS=30000\n");
  const AmdChoice choice = ChooseAmdGpus(ReadAmdHost(root_), kImage, {});
  EXPECT_EQ(choice.used.size(), 1);
  EXPECT_THAT(choice.left_out, ElementsAre(EndsWith("0000:05:00.0 for compute: update the host's "
                                                    "kernel and firmware")));
}

TEST_F(AmdGpus, RocmDecidesIfTheKernelNamesNone) {
  for (const AmdHost& host : {Plug({{0}}), Plug({})}) {
    const AmdChoice choice = ChooseAmdGpus(host, kImage, {{"HSA_OVERRIDE_GFX_VERSION", "10.3.0"}});
    EXPECT_TRUE(choice.starts_runtime);
    EXPECT_THAT(choice.environment, IsEmpty());
    EXPECT_THAT(choice.left_out, IsEmpty());
  }
}

}  // namespace
}  // namespace tensormill::gpu::vendor
