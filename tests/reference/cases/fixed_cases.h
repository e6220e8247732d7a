// The makers of the fixed families, by file. A case that is given no id is numbered.
#pragma once

#include "tests/reference/cases/families.h"

namespace tensormill::reference {

// reported.cc
void ReportedCases(const Sink& cases);
// contract.cc
void ContractCases(const Sink& cases);

// sums.cc
void ExactSumCases(const Sink& cases);
void LongSumCases(const Sink& cases);
void FloatRangeCases(const Sink& cases);
void IntegerRangeCases(const Sink& cases);
void EmptyCases(const Sink& cases);

// searches.cc
void NeedleCases(const Sink& cases);
void ConditionCases(const Sink& cases);
void TopKCases(const Sink& cases);

// indexing.cc
void CollisionCases(const Sink& cases);
void GatherCases(const Sink& cases);
void BadIndexCases(const Sink& cases);

// moves.cc
void SliceCases(const Sink& cases);
void TransposeCases(const Sink& cases);
void LayoutCases(const Sink& cases);

// conversions.cc
void CastCases(const Sink& cases);
void QuantizeCases(const Sink& cases);
void MapCases(const Sink& cases);

// video.cc
void VideoCases(const Sink& cases);

// formulas.cc
void FormulaCases(const Sink& cases);

// concat.cc
void ConcatCases(const Sink& cases);

// softmax.cc
void SoftmaxCases(const Sink& cases);

// products.cc
void ProductCases(const Sink& cases);

// filters.cc
void FilterCases(const Sink& cases);

// components.cc
void ComponentCases(const Sink& cases);

// workloads.cc
void WorkloadCases(const Sink& cases);

// huge.cc
void HugeReductionCases(const Sink& cases);
void HugeMoveCases(const Sink& cases);
void HugeSlotCases(const Sink& cases);

}  // namespace tensormill::reference
