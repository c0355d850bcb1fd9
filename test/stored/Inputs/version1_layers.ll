; ModuleID = 'LLVMDialectModule'
source_filename = "LLVMDialectModule"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

@qopt.text.0 = private constant [27 x i8] c"version1_layers.mlir:28:13\00"
@qopt.text.1 = private constant [27 x i8] c"version1_layers.mlir:42:18\00"
@qopt.text.2 = private constant [27 x i8] c"version1_layers.mlir:51:13\00"
@qopt.data = private constant { i64, i64, ptr, i64, ptr, ptr, ptr } { i64 1, i64 0, ptr @qopt.data.53, i64 2, ptr @qopt.data.54, ptr @qopt.data.55, ptr null }, align 8
@qopt.data.1 = private constant [4 x i8] c"\00\00\80>", section ".lrodata", align 64
@qopt.data.2 = private constant [1 x i8] c"\03", section ".lrodata", align 64
@qopt.data.3 = private constant [64 x i8] c"\81~\80\80\84\81\80\80\83\84\80\80\80}\80\80{\86\80\80\88y\80\80\87\80\80\80\82\85\80\80\82\82\80\80z\83\80\80\7F\89\80\80\81\81\80\80\00\00\00?\00\00\00@\00\00\00\00\00\00\00\00", section ".lrodata", align 64
@qopt.data.4 = private constant [4 x i8] c"\00\00\00>", section ".lrodata", align 64
@qopt.data.5 = private constant [4 x i8] c"\00\00\80?", section ".lrodata", align 64
@qopt.data.6 = private constant [4 x i8] c"\00\00\00@", section ".lrodata", align 64
@qopt.data.7 = private constant [4 x i8] c"\00\00\A0@", section ".lrodata", align 64
@qopt.data.8 = private constant [40 x i8] c"\00\00\00\00\00\00\00?\00\00\10A\00\00\10A\00\00\10A\00\00\80\BF\00\00\80>\00\00\10A\00\00\10A\00\00\10A", section ".lrodata", align 64
@qopt.data.9 = private constant [12 x i8] c"\01\02\03\FC\05\06\07\F8\09\0A\0B\F4", section ".lrodata", align 64
@qopt.data.10 = private constant [16 x i8] c"\00\00\00?\00\00\00@\00\00\80@\00\00\80>", section ".lrodata", align 64
@qopt.data.11 = private constant [16 x i8] c"\01\00\00\00\FE\FF\FF\FF\00\00\00\00\03\00\00\00", section ".lrodata", align 64
@qopt.data.12 = private constant [12 x i8] c"\00\00\00\00\04\00\00\00\06\00\00\00", section ".lrodata", align 64
@qopt.data.13 = private constant [24 x i8] c"\00\00\80?\00\00\00@\00\00@@\00\00\80\BF\00\00\00?\00\00\00A", section ".lrodata", align 64
@qopt.data.14 = private constant [40 x i8] c"\01\09\04\00\07\02\C8\05\03\08\06\06\00\01\02\0B\05\05\09\03\01\1E\08\07\0C\00\02\04\06\09\03\01\07\07\002\04\02\09\06", section ".lrodata", align 64
@qopt.data.15 = private constant [96 x i8] c"\00\00\80?\00\00\00\00\00\00\80\BF\00\00\00?\00\00\00@\00\00\80?\00\00\00@\00\00\80?\00\00\00\00\00\00\80\BF\00\00\00?\00\00@@\00\00\00\00\00\00\80?\00\00\80?\00\00\C0?\00\00\00\C0\00\00\00?\00\00\80?\00\00\80?\00\00\80?\00\00\00\BF\00\00\80?\00\00\00@", section ".lrodata", align 64
@qopt.data.16 = private constant [30 x i8] c"\04\FD\08\FA\09\02\01\01\01\05\00\07\02\03\04\07\02\FB\00\FC\06\09\09\09\01\02\03\F8\05\00", section ".lrodata", align 64
@qopt.data.17 = private constant [10 x i8] c"\0A(\01\02\03Z\14\04\05\06", section ".lrodata", align 64
@qopt.data.18 = private constant [24 x i8] c"\03\00\00\00\00\00\00\00\02\00\00\00\01\00\00\00\01\00\00\00\03\00\00\00", section ".lrodata", align 64
@qopt.data.19 = private constant [6 x i8] c"image\00", align 1
@qopt.data.20 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00", align 8
@qopt.data.21 = private constant [2 x i8] c"q\00", align 1
@qopt.data.22 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@qopt.data.23 = private constant [2 x i8] c"k\00", align 1
@qopt.data.24 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@qopt.data.25 = private constant [2 x i8] c"v\00", align 1
@qopt.data.26 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@qopt.data.27 = private constant [8 x i8] c"indices\00", align 1
@qopt.data.28 = private constant [8 x i8] c"\06\00\00\00\00\00\00\00", align 8
@qopt.data.29 = private constant [5 x i8] c"out0\00", align 1
@qopt.data.30 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00", align 8
@qopt.data.31 = private constant [5 x i8] c"out1\00", align 1
@qopt.data.32 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@qopt.data.33 = private constant [5 x i8] c"out2\00", align 1
@qopt.data.34 = private constant [16 x i8] c"\02\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@qopt.data.35 = private constant [5 x i8] c"main\00", align 1
@qopt.data.36 = private constant { { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 } } { { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.19, i32 5, i32 4, ptr @qopt.data.20, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.21, i32 12, i32 4, ptr @qopt.data.22, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.23, i32 4, i32 4, ptr @qopt.data.24, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.25, i32 5, i32 4, ptr @qopt.data.26, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.27, i32 8, i32 1, ptr @qopt.data.28, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.29, i32 12, i32 4, ptr @qopt.data.30, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.31, i32 12, i32 4, ptr @qopt.data.32, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.33, i32 12, i32 2, ptr @qopt.data.34, i64 0 } }, align 8
@qopt.data.37 = private constant {} zeroinitializer, align 8
@qopt.data.38 = private constant [0 x i8] zeroinitializer, align 8
@qopt.data.39 = private constant [6 x i8] c"image\00", align 1
@qopt.data.40 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00", align 8
@qopt.data.41 = private constant [2 x i8] c"q\00", align 1
@qopt.data.42 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@qopt.data.43 = private constant [2 x i8] c"k\00", align 1
@qopt.data.44 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00", align 8
@qopt.data.45 = private constant [2 x i8] c"v\00", align 1
@qopt.data.46 = private constant [32 x i8] c"\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\05\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@qopt.data.47 = private constant [8 x i8] c"indices\00", align 1
@qopt.data.48 = private constant [8 x i8] c"\06\00\00\00\00\00\00\00", align 8
@qopt.data.49 = private constant [7 x i8] c"inputs\00", align 1
@qopt.data.50 = private constant { { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 } } { { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.39, i32 5, i32 4, ptr @qopt.data.40, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.41, i32 12, i32 4, ptr @qopt.data.42, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.43, i32 4, i32 4, ptr @qopt.data.44, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.45, i32 5, i32 4, ptr @qopt.data.46, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.47, i32 8, i32 1, ptr @qopt.data.48, i64 0 } }, align 8
@qopt.data.51 = private constant {} zeroinitializer, align 8
@qopt.data.52 = private constant [0 x i8] zeroinitializer, align 8
@qopt.data.53 = private constant [1503 x i8] c"{\0A  \22version\22: 1,\0A  \22isa\22: \22portable\22,\0A  \22kernels\22: [\0A    {\0A      \22name\22: \22version1_layers.mlir:28:13\22,\0A      \22kind\22: \22conv\22,\0A      \22ops\22: [\0A        \22qopt.conv\22\0A      ],\0A      \22impl\22: \22i8.dot-i16.portable.direct\22,\0A      \22entry\22: \22main\22\0A    },\0A    {\0A      \22name\22: \22attention\22,\0A      \22kind\22: \22attention\22,\0A      \22ops\22: [\0A        \22qopt.attention\22\0A      ],\0A      \22impl\22: \22attention.dot-f32.portable\22,\0A      \22entry\22: \22main\22\0A    },\0A    {\0A      \22name\22: \22embedding_bag\22,\0A      \22kind\22: \22gather\22,\0A      \22ops\22: [\0A        \22qopt.embedding_bag\22\0A      ],\0A      \22impl\22: \22bag.portable, i8 table\22,\0A      \22entry\22: \22main\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel0\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel1\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel2\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel3\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel4\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    }\0A  ],\0A  \22rewrites\22: [],\0A  \22fallbacks\22: [],\0A  \22weight_bytes\22: 405\0A}\00", align 1
@qopt.data.54 = private constant { { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr }, { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } } { { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } { ptr @qopt.data, ptr @qopt.data.35, i64 5, i64 3, i64 0, i64 0, ptr @qopt.data.36, ptr @qopt.data.37, ptr @qopt.data.38, ptr @qopt.entry.0 }, { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } { ptr @qopt.data, ptr @qopt.data.49, i64 0, i64 5, i64 0, i64 0, ptr @qopt.data.50, ptr @qopt.data.51, ptr @qopt.data.52, ptr @qopt.entry.1 } }, align 8
@qopt.data.55 = private constant { ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr } { ptr @qopt.data.1, ptr @qopt.data.2, ptr @qopt.data.3, ptr @qopt.data.4, ptr @qopt.data.5, ptr @qopt.data.6, ptr @qopt.data.7, ptr @qopt.data.8, ptr @qopt.data.9, ptr @qopt.data.10, ptr @qopt.data.11, ptr @qopt.data.12, ptr @qopt.data.13, ptr @qopt.data.14, ptr @qopt.data.15, ptr @qopt.data.16, ptr @qopt.data.17, ptr @qopt.data.18 }, align 8

declare i32 @qopt_conv_run(ptr)

declare i32 @qopt_locate_failure(i32, ptr)

declare i32 @qopt_attention_run(ptr, ptr)

declare i32 @qopt_bag_run(ptr, ptr, ptr)

declare void @qopt_parallel_for(i64, i64, ptr, ptr)

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.0.stage0(ptr %0, ptr %1, ptr %2, ptr %3) #0 {
  %5 = alloca i64, i64 9, align 64
  %6 = alloca i64, i64 8, align 64
  %7 = alloca i64, i64 38, align 64
  %8 = alloca i64, i64 46, align 64
  %9 = alloca i64, i64 3, align 64
  %10 = alloca i64, i64 1, align 64
  %11 = getelementptr i64, ptr %0, i64 0
  %12 = load ptr, ptr %11, align 1
  %13 = getelementptr i64, ptr %12, i64 5
  %14 = load ptr, ptr %13, align 1
  %15 = getelementptr i64, ptr %10, i64 0
  store i64 0, ptr %15, align 1
  %16 = getelementptr i64, ptr %9, i64 0
  store i64 0, ptr %16, align 1
  %17 = getelementptr i64, ptr %9, i64 1
  store i64 0, ptr %17, align 1
  %18 = getelementptr i64, ptr %9, i64 2
  store i64 0, ptr %18, align 1
  %19 = load i32, ptr %10, align 1
  %20 = icmp eq i32 %19, 0
  br i1 %20, label %21, label %80

21:                                               ; preds = %4
  %22 = getelementptr i64, ptr %1, i64 0
  %23 = load ptr, ptr %22, align 1
  %24 = getelementptr i64, ptr %14, i64 0
  %25 = load ptr, ptr %24, align 1
  %26 = getelementptr i64, ptr %14, i64 1
  %27 = load ptr, ptr %26, align 1
  %28 = getelementptr i64, ptr %14, i64 2
  %29 = load ptr, ptr %28, align 1
  %30 = getelementptr i64, ptr %1, i64 5
  %31 = load ptr, ptr %30, align 1
  %32 = getelementptr i64, ptr %8, i64 0
  store i64 2, ptr %32, align 1
  %33 = getelementptr i64, ptr %8, i64 1
  store i64 24, ptr %33, align 1
  %34 = getelementptr i64, ptr %8, i64 2
  store i64 5, ptr %34, align 1
  %35 = getelementptr i64, ptr %8, i64 3
  store i64 12, ptr %35, align 1
  %36 = getelementptr i64, ptr %8, i64 4
  store i64 0, ptr %36, align 1
  %37 = getelementptr i64, ptr %8, i64 5
  store i64 0, ptr %37, align 1
  %38 = getelementptr i64, ptr %8, i64 6
  store i64 5, ptr %38, align 1
  %39 = getelementptr i64, ptr %8, i64 7
  store i64 4, ptr %39, align 1
  %40 = getelementptr i64, ptr %8, i64 8
  store i64 12, ptr %40, align 1
  %41 = getelementptr i64, ptr %8, i64 9
  store i64 1, ptr %41, align 1
  %42 = getelementptr i64, ptr %8, i64 10
  store i64 0, ptr %42, align 1
  %43 = getelementptr i64, ptr %8, i64 11
  store i64 0, ptr %43, align 1
  %44 = getelementptr i64, ptr %8, i64 12
  store i64 12, ptr %44, align 1
  %45 = getelementptr i64, ptr %8, i64 13
  store i64 2, ptr %45, align 1
  %46 = getelementptr i64, ptr %8, i64 14
  store i64 3, ptr %46, align 1
  %47 = getelementptr i64, ptr %8, i64 15
  store i64 2, ptr %47, align 1
  %48 = getelementptr i64, ptr %8, i64 16
  store i64 1, ptr %48, align 1
  %49 = getelementptr i64, ptr %8, i64 17
  store i64 0, ptr %49, align 1
  %50 = getelementptr i64, ptr %8, i64 18
  store i64 2, ptr %50, align 1
  %51 = getelementptr i64, ptr %8, i64 19
  store i64 1, ptr %51, align 1
  %52 = getelementptr i64, ptr %8, i64 20
  store i64 2, ptr %52, align 1
  %53 = getelementptr i64, ptr %8, i64 21
  store i64 1, ptr %53, align 1
  %54 = getelementptr i64, ptr %8, i64 22
  store i64 1, ptr %54, align 1
  %55 = getelementptr i64, ptr %8, i64 23
  store i64 5, ptr %55, align 1
  %56 = getelementptr i64, ptr %8, i64 24
  store i64 4, ptr %56, align 1
  %57 = getelementptr i64, ptr %8, i64 25
  store i64 2, ptr %57, align 1
  %58 = getelementptr i64, ptr %8, i64 26
  store i64 3, ptr %58, align 1
  %59 = getelementptr i64, ptr %8, i64 27
  store ptr %23, ptr %59, align 1
  %60 = getelementptr i64, ptr %8, i64 28
  store i64 40, ptr %60, align 1
  %61 = getelementptr i64, ptr %8, i64 29
  store i64 8, ptr %61, align 1
  %62 = getelementptr i64, ptr %8, i64 30
  store i64 2, ptr %62, align 1
  %63 = getelementptr i64, ptr %8, i64 31
  store i64 1, ptr %63, align 1
  %64 = getelementptr i64, ptr %8, i64 32
  store ptr %25, ptr %64, align 1
  %65 = getelementptr i64, ptr %8, i64 33
  store ptr %27, ptr %65, align 1
  %66 = getelementptr i64, ptr %8, i64 34
  store i64 0, ptr %66, align 1
  %67 = getelementptr i64, ptr %8, i64 35
  store i64 0, ptr %67, align 1
  %68 = getelementptr i64, ptr %8, i64 36
  store i64 0, ptr %68, align 1
  %69 = getelementptr i64, ptr %8, i64 37
  store i64 0, ptr %69, align 1
  %70 = getelementptr i64, ptr %8, i64 38
  store i64 0, ptr %70, align 1
  %71 = getelementptr i64, ptr %8, i64 39
  store i64 0, ptr %71, align 1
  %72 = getelementptr i64, ptr %8, i64 40
  store i64 0, ptr %72, align 1
  %73 = getelementptr i64, ptr %8, i64 41
  store ptr %29, ptr %73, align 1
  %74 = getelementptr i64, ptr %8, i64 42
  store i64 0, ptr %74, align 1
  %75 = getelementptr i64, ptr %8, i64 43
  store i64 2, ptr %75, align 1
  %76 = getelementptr i64, ptr %8, i64 44
  store i64 0, ptr %76, align 1
  %77 = getelementptr i64, ptr %8, i64 45
  store ptr %31, ptr %77, align 1
  %78 = call i32 @qopt_conv_run(ptr %8)
  %79 = call i32 @qopt_locate_failure(i32 %78, ptr @qopt.text.0)
  store i32 %79, ptr %10, align 1
  br label %80

80:                                               ; preds = %21, %4
  %81 = load i32, ptr %10, align 1
  %82 = icmp eq i32 %81, 0
  br i1 %82, label %83, label %142

83:                                               ; preds = %80
  %84 = getelementptr i64, ptr %1, i64 1
  %85 = load ptr, ptr %84, align 1
  %86 = getelementptr i64, ptr %1, i64 2
  %87 = load ptr, ptr %86, align 1
  %88 = getelementptr i64, ptr %14, i64 3
  %89 = load ptr, ptr %88, align 1
  %90 = getelementptr i64, ptr %14, i64 4
  %91 = load ptr, ptr %90, align 1
  %92 = getelementptr i64, ptr %1, i64 3
  %93 = load ptr, ptr %92, align 1
  %94 = getelementptr i64, ptr %14, i64 5
  %95 = load ptr, ptr %94, align 1
  %96 = getelementptr i64, ptr %14, i64 6
  %97 = load ptr, ptr %96, align 1
  %98 = getelementptr i64, ptr %14, i64 7
  %99 = load ptr, ptr %98, align 1
  %100 = getelementptr i64, ptr %7, i64 0
  store i64 1, ptr %100, align 1
  %101 = getelementptr i64, ptr %7, i64 1
  store i64 4, ptr %101, align 1
  %102 = getelementptr i64, ptr %7, i64 2
  store i64 2, ptr %102, align 1
  %103 = getelementptr i64, ptr %7, i64 3
  store i64 2, ptr %103, align 1
  %104 = getelementptr i64, ptr %7, i64 4
  store i64 5, ptr %104, align 1
  %105 = getelementptr i64, ptr %7, i64 5
  store i64 3, ptr %105, align 1
  %106 = getelementptr i64, ptr %7, i64 6
  store i64 1, ptr %106, align 1
  %107 = getelementptr i64, ptr %7, i64 7
  store ptr %85, ptr %107, align 1
  %108 = getelementptr i64, ptr %7, i64 8
  store i64 12, ptr %108, align 1
  %109 = getelementptr i64, ptr %7, i64 9
  store i64 24, ptr %109, align 1
  %110 = getelementptr i64, ptr %7, i64 10
  store i64 6, ptr %110, align 1
  %111 = getelementptr i64, ptr %7, i64 11
  store i64 3, ptr %111, align 1
  %112 = getelementptr i64, ptr %7, i64 12
  store i64 0, ptr %112, align 1
  %113 = getelementptr i64, ptr %7, i64 13
  store i64 0, ptr %113, align 1
  %114 = getelementptr i64, ptr %7, i64 14
  store ptr %87, ptr %114, align 1
  %115 = getelementptr i64, ptr %7, i64 15
  store i64 4, ptr %115, align 1
  %116 = getelementptr i64, ptr %7, i64 16
  store i64 30, ptr %116, align 1
  %117 = getelementptr i64, ptr %7, i64 17
  store i64 15, ptr %117, align 1
  %118 = getelementptr i64, ptr %7, i64 18
  store i64 3, ptr %118, align 1
  %119 = getelementptr i64, ptr %7, i64 19
  store ptr %89, ptr %119, align 1
  %120 = getelementptr i64, ptr %7, i64 20
  store ptr %91, ptr %120, align 1
  %121 = getelementptr i64, ptr %7, i64 21
  store ptr %93, ptr %121, align 1
  %122 = getelementptr i64, ptr %7, i64 22
  store i64 5, ptr %122, align 1
  %123 = getelementptr i64, ptr %7, i64 23
  store i64 10, ptr %123, align 1
  %124 = getelementptr i64, ptr %7, i64 24
  store i64 5, ptr %124, align 1
  %125 = getelementptr i64, ptr %7, i64 25
  store i64 1, ptr %125, align 1
  %126 = getelementptr i64, ptr %7, i64 26
  store ptr %95, ptr %126, align 1
  %127 = getelementptr i64, ptr %7, i64 27
  store ptr %97, ptr %127, align 1
  %128 = getelementptr i64, ptr %7, i64 28
  store ptr %99, ptr %128, align 1
  %129 = getelementptr i64, ptr %7, i64 29
  store i64 12, ptr %129, align 1
  %130 = getelementptr i64, ptr %7, i64 30
  store i64 0, ptr %130, align 1
  %131 = getelementptr i64, ptr %7, i64 31
  store i64 0, ptr %131, align 1
  %132 = getelementptr i64, ptr %7, i64 32
  store i64 5, ptr %132, align 1
  %133 = getelementptr i64, ptr %7, i64 33
  store i64 0, ptr %133, align 1
  %134 = getelementptr i64, ptr %7, i64 34
  store i64 0, ptr %134, align 1
  %135 = getelementptr i64, ptr %7, i64 35
  store i64 4604930618986332160, ptr %135, align 1
  %136 = getelementptr i64, ptr %7, i64 36
  store i64 1, ptr %136, align 1
  %137 = getelementptr i64, ptr %7, i64 37
  store i64 0, ptr %137, align 1
  %138 = getelementptr i64, ptr %1, i64 6
  %139 = load ptr, ptr %138, align 1
  %140 = call i32 @qopt_attention_run(ptr %7, ptr %139)
  %141 = call i32 @qopt_locate_failure(i32 %140, ptr @qopt.text.1)
  store i32 %141, ptr %10, align 1
  br label %142

142:                                              ; preds = %83, %80
  %143 = load i32, ptr %10, align 1
  %144 = icmp eq i32 %143, 0
  br i1 %144, label %145, label %179

145:                                              ; preds = %142
  %146 = getelementptr i64, ptr %14, i64 8
  %147 = load ptr, ptr %146, align 1
  %148 = getelementptr i64, ptr %14, i64 9
  %149 = load ptr, ptr %148, align 1
  %150 = getelementptr i64, ptr %14, i64 10
  %151 = load ptr, ptr %150, align 1
  %152 = getelementptr i64, ptr %1, i64 4
  %153 = load ptr, ptr %152, align 1
  %154 = getelementptr i64, ptr %14, i64 11
  %155 = load ptr, ptr %154, align 1
  %156 = getelementptr i64, ptr %14, i64 12
  %157 = load ptr, ptr %156, align 1
  %158 = getelementptr i64, ptr %6, i64 0
  store i64 3, ptr %158, align 1
  %159 = getelementptr i64, ptr %6, i64 1
  store i64 4, ptr %159, align 1
  %160 = getelementptr i64, ptr %6, i64 2
  store i64 1, ptr %160, align 1
  %161 = getelementptr i64, ptr %6, i64 3
  store i64 8, ptr %161, align 1
  %162 = getelementptr i64, ptr %6, i64 4
  store i64 8, ptr %162, align 1
  %163 = getelementptr i64, ptr %6, i64 5
  store i64 0, ptr %163, align 1
  %164 = getelementptr i64, ptr %6, i64 6
  store i64 1, ptr %164, align 1
  %165 = getelementptr i64, ptr %6, i64 7
  store i64 2, ptr %165, align 1
  %166 = getelementptr i64, ptr %5, i64 0
  store ptr %147, ptr %166, align 1
  %167 = getelementptr i64, ptr %5, i64 1
  store i64 4, ptr %167, align 1
  %168 = getelementptr i64, ptr %5, i64 2
  store ptr %149, ptr %168, align 1
  %169 = getelementptr i64, ptr %5, i64 3
  store ptr %151, ptr %169, align 1
  %170 = getelementptr i64, ptr %5, i64 4
  store ptr %153, ptr %170, align 1
  %171 = getelementptr i64, ptr %5, i64 5
  store i64 6, ptr %171, align 1
  %172 = getelementptr i64, ptr %5, i64 6
  store ptr %155, ptr %172, align 1
  %173 = getelementptr i64, ptr %5, i64 7
  store i64 2, ptr %173, align 1
  %174 = getelementptr i64, ptr %5, i64 8
  store ptr %157, ptr %174, align 1
  %175 = getelementptr i64, ptr %1, i64 7
  %176 = load ptr, ptr %175, align 1
  %177 = call i32 @qopt_bag_run(ptr %6, ptr %5, ptr %176)
  %178 = call i32 @qopt_locate_failure(i32 %177, ptr @qopt.text.2)
  store i32 %178, ptr %10, align 1
  br label %179

179:                                              ; preds = %145, %142
  %180 = load i32, ptr %10, align 1
  ret i32 %180
}

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.0(ptr %0, ptr %1, ptr %2) #0 {
  %4 = alloca i64, i64 1, align 64
  %5 = alloca i64, i64 1, align 64
  %6 = getelementptr i64, ptr %0, i64 0
  %7 = load ptr, ptr %6, align 1
  %8 = getelementptr i64, ptr %7, i64 5
  %9 = load ptr, ptr %8, align 1
  %10 = getelementptr i64, ptr %5, i64 0
  store i64 0, ptr %10, align 1
  %11 = getelementptr i64, ptr %4, i64 0
  store i64 0, ptr %11, align 1
  %12 = load i32, ptr %5, align 1
  %13 = icmp eq i32 %12, 0
  br i1 %13, label %14, label %16

14:                                               ; preds = %3
  %15 = call i32 @qopt.entry.0.stage0(ptr %0, ptr %1, ptr %2, ptr %4)
  store i32 %15, ptr %5, align 1
  br label %16

16:                                               ; preds = %14, %3
  %17 = load i32, ptr %5, align 1
  ret i32 %17
}

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.1.stage0(ptr %0, ptr %1, ptr %2, ptr %3) #0 {
  %5 = alloca i64, i64 3, align 64
  %6 = alloca i64, i64 3, align 64
  %7 = alloca i64, i64 3, align 64
  %8 = alloca i64, i64 3, align 64
  %9 = alloca i64, i64 3, align 64
  %10 = alloca i64, i64 3, align 64
  %11 = alloca i64, i64 1, align 64
  %12 = getelementptr i64, ptr %0, i64 0
  %13 = load ptr, ptr %12, align 1
  %14 = getelementptr i64, ptr %13, i64 5
  %15 = load ptr, ptr %14, align 1
  %16 = getelementptr i64, ptr %11, i64 0
  store i64 0, ptr %16, align 1
  %17 = getelementptr i64, ptr %10, i64 0
  store i64 0, ptr %17, align 1
  %18 = getelementptr i64, ptr %10, i64 1
  store i64 0, ptr %18, align 1
  %19 = getelementptr i64, ptr %10, i64 2
  store i64 0, ptr %19, align 1
  %20 = load i32, ptr %11, align 1
  %21 = icmp eq i32 %20, 0
  br i1 %21, label %22, label %30

22:                                               ; preds = %4
  %23 = getelementptr i64, ptr %15, i64 13
  %24 = load ptr, ptr %23, align 1
  %25 = getelementptr i64, ptr %1, i64 0
  %26 = load ptr, ptr %25, align 1
  %27 = getelementptr i64, ptr %9, i64 0
  store ptr %24, ptr %27, align 1
  %28 = getelementptr i64, ptr %9, i64 1
  store ptr %26, ptr %28, align 1
  %29 = getelementptr i64, ptr %9, i64 2
  store ptr %10, ptr %29, align 1
  call void @qopt_parallel_for(i64 1, i64 2084, ptr @inputs_kernel0.task, ptr %9)
  br label %30

30:                                               ; preds = %22, %4
  %31 = load i32, ptr %11, align 1
  %32 = icmp eq i32 %31, 0
  br i1 %32, label %33, label %41

33:                                               ; preds = %30
  %34 = getelementptr i64, ptr %15, i64 14
  %35 = load ptr, ptr %34, align 1
  %36 = getelementptr i64, ptr %1, i64 1
  %37 = load ptr, ptr %36, align 1
  %38 = getelementptr i64, ptr %8, i64 0
  store ptr %35, ptr %38, align 1
  %39 = getelementptr i64, ptr %8, i64 1
  store ptr %37, ptr %39, align 1
  %40 = getelementptr i64, ptr %8, i64 2
  store ptr %10, ptr %40, align 1
  call void @qopt_parallel_for(i64 1, i64 4167, ptr @inputs_kernel1.task, ptr %8)
  br label %41

41:                                               ; preds = %33, %30
  %42 = load i32, ptr %11, align 1
  %43 = icmp eq i32 %42, 0
  br i1 %43, label %44, label %52

44:                                               ; preds = %41
  %45 = getelementptr i64, ptr %15, i64 15
  %46 = load ptr, ptr %45, align 1
  %47 = getelementptr i64, ptr %1, i64 2
  %48 = load ptr, ptr %47, align 1
  %49 = getelementptr i64, ptr %7, i64 0
  store ptr %46, ptr %49, align 1
  %50 = getelementptr i64, ptr %7, i64 1
  store ptr %48, ptr %50, align 1
  %51 = getelementptr i64, ptr %7, i64 2
  store ptr %10, ptr %51, align 1
  call void @qopt_parallel_for(i64 1, i64 4167, ptr @inputs_kernel2.task, ptr %7)
  br label %52

52:                                               ; preds = %44, %41
  %53 = load i32, ptr %11, align 1
  %54 = icmp eq i32 %53, 0
  br i1 %54, label %55, label %63

55:                                               ; preds = %52
  %56 = getelementptr i64, ptr %15, i64 16
  %57 = load ptr, ptr %56, align 1
  %58 = getelementptr i64, ptr %1, i64 3
  %59 = load ptr, ptr %58, align 1
  %60 = getelementptr i64, ptr %6, i64 0
  store ptr %57, ptr %60, align 1
  %61 = getelementptr i64, ptr %6, i64 1
  store ptr %59, ptr %61, align 1
  %62 = getelementptr i64, ptr %6, i64 2
  store ptr %10, ptr %62, align 1
  call void @qopt_parallel_for(i64 1, i64 8334, ptr @inputs_kernel3.task, ptr %6)
  br label %63

63:                                               ; preds = %55, %52
  %64 = load i32, ptr %11, align 1
  %65 = icmp eq i32 %64, 0
  br i1 %65, label %66, label %74

66:                                               ; preds = %63
  %67 = getelementptr i64, ptr %15, i64 17
  %68 = load ptr, ptr %67, align 1
  %69 = getelementptr i64, ptr %1, i64 4
  %70 = load ptr, ptr %69, align 1
  %71 = getelementptr i64, ptr %5, i64 0
  store ptr %68, ptr %71, align 1
  %72 = getelementptr i64, ptr %5, i64 1
  store ptr %70, ptr %72, align 1
  %73 = getelementptr i64, ptr %5, i64 2
  store ptr %10, ptr %73, align 1
  call void @qopt_parallel_for(i64 1, i64 16667, ptr @inputs_kernel4.task, ptr %5)
  br label %74

74:                                               ; preds = %66, %63
  %75 = load i32, ptr %11, align 1
  ret i32 %75
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel0.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = load <8 x i8>, ptr %0, align 1
  store <8 x i8> %6, ptr %1, align 1
  %7 = getelementptr i8, ptr %0, i64 8
  %8 = load <8 x i8>, ptr %7, align 1
  %9 = getelementptr i8, ptr %1, i64 8
  store <8 x i8> %8, ptr %9, align 1
  %10 = getelementptr i8, ptr %0, i64 16
  %11 = load <8 x i8>, ptr %10, align 1
  %12 = getelementptr i8, ptr %1, i64 16
  store <8 x i8> %11, ptr %12, align 1
  %13 = getelementptr i8, ptr %0, i64 24
  %14 = load <8 x i8>, ptr %13, align 1
  %15 = getelementptr i8, ptr %1, i64 24
  store <8 x i8> %14, ptr %15, align 1
  %16 = getelementptr i8, ptr %0, i64 32
  %17 = load <8 x i8>, ptr %16, align 1
  %18 = getelementptr i8, ptr %1, i64 32
  store <8 x i8> %17, ptr %18, align 1
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel0.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 6
  %10 = shl i64 %1, 6
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 40)
  call void @inputs_kernel0.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel1.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = load <8 x float>, ptr %0, align 1
  store <8 x float> %6, ptr %1, align 1
  %7 = getelementptr i8, ptr %0, i64 32
  %8 = load <8 x float>, ptr %7, align 1
  %9 = getelementptr i8, ptr %1, i64 32
  store <8 x float> %8, ptr %9, align 1
  %10 = getelementptr i8, ptr %0, i64 64
  %11 = load <8 x float>, ptr %10, align 1
  %12 = getelementptr i8, ptr %1, i64 64
  store <8 x float> %11, ptr %12, align 1
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel1.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 5
  %10 = shl i64 %1, 5
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 24)
  call void @inputs_kernel1.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel2.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = load <16 x i8>, ptr %0, align 1
  store <16 x i8> %6, ptr %1, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = call <16 x i8> @llvm.masked.load.v16i8.p0(ptr align 1 %7, <16 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false>, <16 x i8> poison)
  %9 = getelementptr i8, ptr %1, i64 16
  call void @llvm.masked.store.v16i8.p0(<16 x i8> %8, ptr align 1 %9, <16 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false>)
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel2.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 5
  %10 = shl i64 %1, 5
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 30)
  call void @inputs_kernel2.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel3.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = call <16 x i8> @llvm.masked.load.v16i8.p0(ptr align 1 %0, <16 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false, i1 false, i1 false, i1 false, i1 false>, <16 x i8> poison)
  call void @llvm.masked.store.v16i8.p0(<16 x i8> %6, ptr align 1 %1, <16 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false, i1 false, i1 false, i1 false, i1 false>)
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel3.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 4
  %10 = shl i64 %1, 4
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 10)
  call void @inputs_kernel3.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel4.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = call <8 x i32> @llvm.masked.load.v8i32.p0(ptr align 1 %0, <8 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false>, <8 x i32> poison)
  call void @llvm.masked.store.v8i32.p0(<8 x i32> %6, ptr align 1 %1, <8 x i1> <i1 true, i1 true, i1 true, i1 true, i1 true, i1 true, i1 false, i1 false>)
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel4.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 3
  %10 = shl i64 %1, 3
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 6)
  call void @inputs_kernel4.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.1(ptr %0, ptr %1, ptr %2) #0 {
  %4 = alloca i64, i64 1, align 64
  %5 = alloca i64, i64 1, align 64
  %6 = getelementptr i64, ptr %0, i64 0
  %7 = load ptr, ptr %6, align 1
  %8 = getelementptr i64, ptr %7, i64 5
  %9 = load ptr, ptr %8, align 1
  %10 = getelementptr i64, ptr %5, i64 0
  store i64 0, ptr %10, align 1
  %11 = getelementptr i64, ptr %4, i64 0
  store i64 0, ptr %11, align 1
  %12 = load i32, ptr %5, align 1
  %13 = icmp eq i32 %12, 0
  br i1 %13, label %14, label %16

14:                                               ; preds = %3
  %15 = call i32 @qopt.entry.1.stage0(ptr %0, ptr %1, ptr %2, ptr %4)
  store i32 %15, ptr %5, align 1
  br label %16

16:                                               ; preds = %14, %3
  %17 = load i32, ptr %5, align 1
  ret i32 %17
}

; Function Attrs: nocallback nocreateundeforpoison nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #3

; Function Attrs: nocallback nofree nosync nounwind willreturn memory(argmem: read)
declare <16 x i8> @llvm.masked.load.v16i8.p0(ptr captures(none), <16 x i1>, <16 x i8>) #4

; Function Attrs: nocallback nofree nosync nounwind willreturn memory(argmem: write)
declare void @llvm.masked.store.v16i8.p0(<16 x i8>, ptr captures(none), <16 x i1>) #5

; Function Attrs: nocallback nofree nosync nounwind willreturn memory(argmem: read)
declare <8 x i32> @llvm.masked.load.v8i32.p0(ptr captures(none), <8 x i1>, <8 x i32>) #4

; Function Attrs: nocallback nofree nosync nounwind willreturn memory(argmem: write)
declare void @llvm.masked.store.v8i32.p0(<8 x i32>, ptr captures(none), <8 x i1>) #5

define ptr @version1_layers_module() {
  ret ptr @qopt.data
}

define weak ptr @qopt_library_module() {
  ret ptr @qopt.data
}

attributes #0 = { noinline nounwind optnone "tune-cpu"="generic" }
attributes #1 = { noinline nounwind "tune-cpu"="generic" }
attributes #2 = { nounwind "tune-cpu"="generic" }
attributes #3 = { nocallback nocreateundeforpoison nofree nosync nounwind speculatable willreturn memory(none) }
attributes #4 = { nocallback nofree nosync nounwind willreturn memory(argmem: read) }
attributes #5 = { nocallback nofree nosync nounwind willreturn memory(argmem: write) }

!llvm.module.flags = !{!0}

!0 = !{i32 2, !"Debug Info Version", i32 3}
