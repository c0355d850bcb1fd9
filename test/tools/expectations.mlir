// RUN: qopt-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @same_line() {
  return %x : f32 // expected-error {{undeclared SSA value}}
}

// -----

// expected-note @+1 {{see existing symbol}}
func.func private @twice()
func.func private @twice()
// expected-error @-1 {{redefinition of symbol}}

// -----

// expected-note @below {{see existing symbol}}
func.func private @twice()
func.func private @twice()
// expected-error @above {{redefinition of symbol}}

// -----

func.func private @valid()
