// Messages against the engine's structs and enums, which are paired by name.
#include "server/service/convert.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/dynamic_message.h"
#include "google/protobuf/text_format.h"
#include "server/service/known_fields.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {
namespace {

namespace pb = google::protobuf;
using ::testing::ElementsAre;

absl::StatusOr<Step> Convert(const std::string& text) {
  v1::Step step;
  EXPECT_TRUE(pb::TextFormat::ParseFromString(text, &step));
  return FromProto(step, 0);
}

template <typename Struct>
Struct ConvertTo(const std::string& text) {
  return std::get<Struct>(Convert(text).value().op);
}

// Gives each enum a value, so that no required one is missing.
void SpecifyEnums(pb::Message& message) {
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const pb::FieldDescriptor* field = message.GetDescriptor()->field(i);
    const pb::EnumDescriptor* type = field->enum_type();
    if (type == nullptr || field->is_repeated()) continue;
    message.GetReflection()->SetEnum(&message, field, type->value(type->value_count() - 1));
  }
}

// Calls `check` with each message within `message` set in turn, and each value of each enum.
void Vary(pb::Message& message, const std::function<void()>& check) {
  const pb::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const pb::FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->message_type() != nullptr) {
      pb::Message& inner = field->is_repeated() ? *reflection.AddMessage(&message, field)
                                                : *reflection.MutableMessage(&message, field);
      SpecifyEnums(inner);
      check();
      Vary(inner, check);
      reflection.ClearField(&message, field);
    }
    const pb::EnumDescriptor* type = field->enum_type();
    for (int n = 0; type != nullptr && n < type->value_count(); ++n) {
      if (IsUnspecified(*type->value(n))) continue;
      field->is_repeated() ? reflection.AddEnum(&message, field, type->value(n))
                           : reflection.SetEnum(&message, field, type->value(n));
      check();
    }
  }
}

TEST(Steps, EveryOpFieldAndEnumValueOfTheProtoHasACounterpart) {
  v1::Step step;
  int checked = 0;
  Vary(step, [&] {
    const absl::StatusOr<Step> converted = FromProto(step, 0);
    ASSERT_TRUE(converted.ok()) << converted.status() << " for " << step.ShortDebugString();
    EXPECT_EQ(OpName(converted->op),
              step.GetDescriptor()->FindFieldByNumber(step.op_case())->name());
    ++checked;
  });
  EXPECT_GT(checked, 150);
  EXPECT_EQ(v1::Step::descriptor()->FindOneofByName("op")->field_count(), std::variant_size_v<Op>);
}

TEST(Steps, AbsentFieldsKeepTheirDefaultsAndZerosDoNot) {
  EXPECT_EQ(ConvertTo<TopKOp>("top_k {}").axis, -1);
  EXPECT_EQ(ConvertTo<TopKOp>("top_k { axis: 0 }").axis, 0);
  EXPECT_EQ(ConvertTo<TopKOp>("top_k {}").index_dtype, DType::kInt64);
  EXPECT_EQ(ConvertTo<MapOp>("map { op: ADD }").dtype, std::nullopt);
  EXPECT_EQ(ConvertTo<ReorderOp>("reorder {}").accumulate, std::nullopt);
  EXPECT_EQ(ConvertTo<ReorderOp>("reorder { accumulate {} }").accumulate, 1.0);
  EXPECT_EQ(ConvertTo<ReorderOp>("reorder { accumulate { factor: 0 } }").accumulate, 0.0);
  EXPECT_EQ(ConvertTo<ReorderOp>("reorder { reshape {} }").reshape, Dims{});
  const auto op = ConvertTo<ReorderOp>("reorder { slices { start: 0 } space_to_depth {} }");
  EXPECT_EQ(op.slices.at(0).start, 0);
  EXPECT_EQ(op.slices.at(0).stop, std::nullopt);
  EXPECT_EQ(op.slices.at(0).step, 1);
  EXPECT_EQ(std::get<ReorderOp::Blocks>(op.arrange).size, 0);
  EXPECT_FALSE(std::get<ReorderOp::Blocks>(op.arrange).to_space);
}

TEST(Steps, ListsAndInnerMessagesArrive) {
  const auto op = ConvertTo<IndexReduceOp>(
      "index_reduce { op: LAST_MATCH axes: [-1, 2] index_form: FLAT"
      " condition { op: ABS_LESS value { int_value: -3 } } }");
  EXPECT_EQ(op.kind, IndexReduceKind::kLastMatch);
  EXPECT_THAT(op.axes, ElementsAre(-1, 2));
  EXPECT_EQ(op.index_form, IndexReduceOp::IndexForm::kFlat);
  EXPECT_EQ(op.condition.value().kind, Condition::Kind::kAbsLess);
  EXPECT_EQ(op.condition.value().value, Scalar(int64_t{-3}));
}

TEST(Steps, AMissingEnumIsNamedByItsPath) {
  EXPECT_EQ(Convert("reorder { layout { source: NCHW } }").status(),
            absl::InvalidArgumentError("step 0 (reorder): layout.target is missing, expected one "
                                       "of NCHW, NHWC, HWNC, HWCN, NCHW8C, NCHW16C"));
}

TEST(Enums, DTypesGoBothWays) {
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    EXPECT_EQ(v1::Tensor::DType_Name(ToProto(dtype)), absl::AsciiStrToUpper(DTypeName(dtype)));
    EXPECT_EQ(FromProto(ToProto(dtype)), dtype);
  }
  EXPECT_EQ(FromProto(v1::Tensor::UNSPECIFIED), std::nullopt);
}

TEST(Enums, PlacementsAndLocationsHaveCounterparts) {
  EXPECT_EQ(EnumFromProto<Placement>(v1::RunRequest::AUTO), Placement::kAuto);
  EXPECT_EQ(EnumFromProto<ResidentDestination::Location>(v1::ResidentDestination::GPU),
            ResidentDestination::Location::kGpu);
}

enum class Shuffled : uint8_t { kGpu, kAuto = 9, kTpu, kCpu };
enum class Short : uint8_t { kAuto, kCpu };

TEST(Enums, PositionsDoNotMatter) {
  EXPECT_EQ(EnumFromProto<Shuffled>(v1::RunRequest::AUTO), Shuffled::kAuto);
  EXPECT_EQ(EnumFromProto<Shuffled>(v1::RunRequest::GPU), Shuffled::kGpu);
  EXPECT_EQ(EnumToProto<v1::RunRequest::Placement>(Shuffled::kCpu), v1::RunRequest::CPU);
  EXPECT_EQ(EnumNamed<MapKind>("LESS_EQUAL"), MapKind::kLessEqual);
  EXPECT_EQ(EnumNamed<MapKind>("LES"), std::nullopt);
  EXPECT_EQ(EnumNamed<MapKind>(""), std::nullopt);
}

TEST(EnumsDeathTest, AValueWithNoCounterpartFailsTheFirstConversion) {
  EXPECT_DEATH(EnumFromProto<Short>(v1::RunRequest::AUTO), "GPU is in only one of");
  EXPECT_DEATH(EnumToProto<v1::RunRequest::Placement>(Shuffled::kTpu), "Tpu is in only one of");
}

// Kinds of field that the API does not have yet.
class LaterFields : public ::testing::Test {
 protected:
  LaterFields() {
    pb::FileDescriptorProto file;
    EXPECT_TRUE(pb::TextFormat::ParseFromString(R"(
      name: "later.proto" syntax: "proto3"
      enum_type { name: "Side" value { name: "LEFT" number: 0 } value { name: "RIGHT" number: 5 } }
      message_type {
        name: "Later"
        field { name: "sides" number: 1 label: LABEL_REPEATED type_name: "Side" }
        field { name: "named" number: 2 label: LABEL_REPEATED type_name: "NamedEntry" }
        field { name: "side" number: 3 type_name: "Side" }
        nested_type {
          name: "NamedEntry" options { map_entry: true }
          field { name: "key" number: 1 type: TYPE_STRING }
          field { name: "value" number: 2 type_name: "Side" }
        }
      })",
                                                &file));
    type_ = pool_.BuildFile(file)->message_type(0);
  }

  std::string Refusal(const std::string& text) {
    const std::unique_ptr<pb::Message> message(factory_.GetPrototype(type_)->New());
    EXPECT_TRUE(pb::TextFormat::ParseFromString(text, message.get()));
    return std::string(CheckKnown(*message, Depth::kDeep).message());
  }

  pb::DescriptorPool pool_;
  pb::DynamicMessageFactory factory_;
  const pb::Descriptor* type_;
};

TEST_F(LaterFields, KnownValuesPass) {
  EXPECT_EQ(Refusal(""), "");
  EXPECT_EQ(Refusal("sides: [LEFT, RIGHT] named { key: 'a' value: RIGHT } side: RIGHT"), "");
}

TEST_F(LaterFields, UnknownValuesAreRefused) {
  EXPECT_EQ(Refusal("side: 1"), "side is 1, expected one of LEFT, RIGHT");
  EXPECT_EQ(Refusal("sides: [RIGHT, 6]"), "sides is 6, expected one of LEFT, RIGHT");
  EXPECT_EQ(Refusal("named { key: 'a' value: 2 }"),
            "named: value is 2, expected one of LEFT, RIGHT");
}

}  // namespace
}  // namespace tensormill::service
