#include "kernels/gpu/vendor/nvidia_targets.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tensormill::gpu::vendor {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

TEST(NvidiaAdvice, AsksForNoBuildThatTheCompilerWouldRefuse) {
  for (const int capability : {52, 61, 70}) {
    EXPECT_THAT(NvidiaAdvice(capability, "75 80"), HasSubstr("no card older than Turing"));
    EXPECT_THAT(NvidiaAdvice(capability, "75 80"), Not(HasSubstr("-D")));
  }
}

TEST(NvidiaAdvice, NamesTheTargetThatIsMissing) {
  EXPECT_EQ(NvidiaAdvice(86, "90"),
            "the module has code for 90; build it with -DTENSORMILL_CUDA_ARCHS=86");
  EXPECT_THAT(NvidiaAdvice(75, "80 90"), EndsWith("=75"));
  EXPECT_THAT(NvidiaAdvice(80, "75 86"), EndsWith("=80"));
  EXPECT_THAT(NvidiaAdvice(120, "90 100"), EndsWith("=120"));
}

TEST(NvidiaAdvice, AsksForNoBuildIfTheCardsFamilyHasCode) {
  for (const int capability : {75, 80, 86, 89, 103, 121}) {
    EXPECT_THAT(NvidiaAdvice(capability, "75 80 100 120"), HasSubstr("has code for this card"));
  }
}

}  // namespace
}  // namespace tensormill::gpu::vendor
