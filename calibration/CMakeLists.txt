qopt_component(calibration rounding.c)
