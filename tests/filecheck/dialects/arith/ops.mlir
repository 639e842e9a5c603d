// RUN: XDSL_ROUNDTRIP

// CHECK-LABEL: @on_vectors
func.func @on_vectors(%i: vector<[3]xi16>, %f: vector<2x3xf32>, %h: vector<2x3xf16>, %e: vector<2x3xf8E8M0FNU>, %c: i1) {
  // CHECK: %signed = arith.extsi %i : vector<[3]xi16> to vector<[3]xi32>
  %signed = arith.extsi %i : vector<[3]xi16> to vector<[3]xi32>
  // CHECK: %unsigned = arith.extui %i : vector<[3]xi16> to vector<[3]xi32>
  %unsigned = arith.extui %i : vector<[3]xi16> to vector<[3]xi32>
  // CHECK: %low = arith.trunci %i overflow<nuw> : vector<[3]xi16> to vector<[3]xi8>
  %low = arith.trunci %i overflow<nuw> : vector<[3]xi16> to vector<[3]xi8>
  // CHECK: %index = arith.index_cast %i : vector<[3]xi16> to vector<[3]xindex>
  %index = arith.index_cast %i : vector<[3]xi16> to vector<[3]xindex>
  // CHECK: %back = arith.index_castui %index : vector<[3]xindex> to vector<[3]xi8>
  %back = arith.index_castui %index : vector<[3]xindex> to vector<[3]xi8>
  // CHECK: %wide = arith.extf %h fastmath<nnan> : vector<2x3xf16> to vector<2x3xf32>
  %wide = arith.extf %h fastmath<nnan> : vector<2x3xf16> to vector<2x3xf32>
  // CHECK: %narrow = arith.truncf %f toward_zero : vector<2x3xf32> to vector<2x3xbf16>
  %narrow = arith.truncf %f toward_zero : vector<2x3xf32> to vector<2x3xbf16>
  // CHECK: %scaled = arith.scaling_extf %h, %e : vector<2x3xf16>, vector<2x3xf8E8M0FNU> to vector<2x3xf32>
  %scaled = arith.scaling_extf %h, %e : vector<2x3xf16>, vector<2x3xf8E8M0FNU> to vector<2x3xf32>
  // CHECK: %unscaled = arith.scaling_truncf %f, %e : vector<2x3xf32>, vector<2x3xf8E8M0FNU> to vector<2x3xf16>
  %unscaled = arith.scaling_truncf %f, %e : vector<2x3xf32>, vector<2x3xf8E8M0FNU> to vector<2x3xf16>
  // CHECK: %whole = arith.fptosi %f : vector<2x3xf32> to vector<2x3xi8>
  %whole = arith.fptosi %f : vector<2x3xf32> to vector<2x3xi8>
  // CHECK: %natural = arith.fptoui %f : vector<2x3xf32> to vector<2x3xi8>
  %natural = arith.fptoui %f : vector<2x3xf32> to vector<2x3xi8>
  // CHECK: %real = arith.sitofp %i : vector<[3]xi16> to vector<[3]xf32>
  %real = arith.sitofp %i : vector<[3]xi16> to vector<[3]xf32>
  // CHECK: %positive = arith.uitofp %i : vector<[3]xi16> to vector<[3]xf32>
  %positive = arith.uitofp %i : vector<[3]xi16> to vector<[3]xf32>
  // CHECK: %less = arith.cmpi ult, %i, %i : vector<[3]xi16>
  %less = arith.cmpi ult, %i, %i : vector<[3]xi16>
  // CHECK: %ordered = arith.cmpf ord, %f, %f fastmath<ninf> : vector<2x3xf32>
  %ordered = arith.cmpf ord, %f, %f fastmath<ninf> : vector<2x3xf32>
  // CHECK: %each = arith.select %ordered, %h, %h : vector<2x3xi1>, vector<2x3xf16>
  %each = arith.select %ordered, %h, %h : vector<2x3xi1>, vector<2x3xf16>
  // CHECK: %either = arith.select %c, %h, %h : vector<2x3xf16>
  %either = arith.select %c, %h, %h : vector<2x3xf16>
  // CHECK: %rest = arith.remf %f, %f : vector<2x3xf32>
  %rest = arith.remf %f, %f : vector<2x3xf32>
  // CHECK: %quotient = arith.divsi %i, %i exact : vector<[3]xi16>
  %quotient = arith.divsi %i, %i exact : vector<[3]xi16>
  // CHECK: %shifted = arith.shrui %i, %i exact : vector<[3]xi16>
  %shifted = arith.shrui %i, %i exact : vector<[3]xi16>
  func.return
}
