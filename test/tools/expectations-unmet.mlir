// RUN: not qopt-opt %s --split-input-file --verify-diagnostics -o /dev/null 2>&1 | FileCheck %s

// CHECK: :[[@LINE+1]]: error: expected error "never" was not produced
// expected-error @+1 {{never}}
func.func private @valid()

// -----

// CHECK: :[[@LINE+2]]:10: error: unexpected error: use of undeclared
func.func @unexpected() {
  return %x : f32
}

// -----

// CHECK: :[[@LINE+3]]:10: error: unexpected error
// CHECK: :[[@LINE+2]]: error: expected warning "undeclared" was not produced
func.func @wrong_severity() {
  return %x : f32 // expected-warning {{undeclared}}
}

// -----

// CHECK: :[[@LINE+1]]: write '
// expected-error @sideways {{text}}
