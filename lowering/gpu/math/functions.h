// The f64 functions for GPU kernels, which can call no libm. Each has C99's special cases and
// signed zeros, and is within 1 ulp of the exact result. fmod is exact, and so are exp2, log2 and
// pow where a double can hold the result. Only a NaN's bits may differ from machine to machine.
#ifndef QOPT_LOWERING_GPU_MATH_FUNCTIONS_H
#define QOPT_LOWERING_GPU_MATH_FUNCTIONS_H

double qopt_math_exp(double x);
double qopt_math_exp2(double x);
double qopt_math_expm1(double x);
double qopt_math_log(double x);
double qopt_math_log2(double x);
double qopt_math_log1p(double x);
double qopt_math_tanh(double x);
double qopt_math_erf(double x);
double qopt_math_sin(double x);
double qopt_math_cos(double x);
double qopt_math_pow(double x, double y);
double qopt_math_fmod(double x, double y);

#endif
