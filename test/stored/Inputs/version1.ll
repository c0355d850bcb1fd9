; ModuleID = 'LLVMDialectModule'
source_filename = "LLVMDialectModule"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

@qopt.text.0 = private constant [20 x i8] c"version1.mlir:19:10\00"
@qopt.text.1 = private constant [20 x i8] c"version1.mlir:24:10\00"
@qopt.data = private constant { i64, i64, ptr, i64, ptr, ptr, ptr } { i64 1, i64 0, ptr @qopt.data.25, i64 2, ptr @qopt.data.26, ptr @qopt.data.27, ptr null }, align 8
@qopt.data.1 = private constant [40 x i8] c"iK-\0F\EF\CD\AB\89\98\BA\DC\FEwV\03\AB\00\00\00?\00\00\80>\00\00\00@\00\00\80?\00\00\00\00\00\00\00\00", section ".lrodata", align 64
@qopt.data.2 = private constant [20 x i8] c"<\A8\00\00~D\00\00\00\00\00?\00\00\00\00\00\00\00\00", section ".lrodata", align 64
@qopt.data.3 = private constant [16 x i8] c"\01\02\03\04\05\06\07\08\09\0A\0B\0C\0D\0E\0F\F0", section ".lrodata", align 64
@qopt.data.4 = private constant [5 x i8] c"arg0\00", align 1
@qopt.data.5 = private constant [16 x i8] c"\FF\FF\FF\FF\FF\FF\FF\FF\10\00\00\00\00\00\00\00", align 8
@qopt.data.6 = private constant [5 x i8] c"arg1\00", align 1
@qopt.data.7 = private constant [16 x i8] c"\FF\FF\FF\FF\FF\FF\FF\FF\01\00\00\00\00\00\00\00", align 8
@qopt.data.8 = private constant [5 x i8] c"out0\00", align 1
@qopt.data.9 = private constant [16 x i8] c"\FF\FF\FF\FF\FF\FF\FF\FF\02\00\00\00\00\00\00\00", align 8
@qopt.data.10 = private constant [5 x i8] c"out1\00", align 1
@qopt.data.11 = private constant [16 x i8] c"\FF\FF\FF\FF\FF\FF\FF\FF\02\00\00\00\00\00\00\00", align 8
@qopt.data.12 = private constant [2 x i8] c"m\00", align 1
@qopt.data.13 = private constant [5 x i8] c"main\00", align 1
@qopt.data.14 = private constant { { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 } } { { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.4, i32 4, i32 2, ptr @qopt.data.5, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.6, i32 12, i32 2, ptr @qopt.data.7, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.8, i32 12, i32 2, ptr @qopt.data.9, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.10, i32 12, i32 2, ptr @qopt.data.11, i64 0 } }, align 8
@qopt.data.15 = private constant { { ptr, i64, i64, i64, i64 } } { { ptr, i64, i64, i64, i64 } { ptr @qopt.data.12, i64 0, i64 0, i64 1, i64 0 } }, align 8
@qopt.data.16 = private constant [384 x i8] c"\01\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\02\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\04\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\03\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00", align 8
@qopt.data.17 = private constant [5 x i8] c"out0\00", align 1
@qopt.data.18 = private constant [16 x i8] c"\01\00\00\00\00\00\00\00\10\00\00\00\00\00\00\00", align 8
@qopt.data.19 = private constant [5 x i8] c"out1\00", align 1
@qopt.data.20 = private constant [16 x i8] c"\01\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00", align 8
@qopt.data.21 = private constant [7 x i8] c"inputs\00", align 1
@qopt.data.22 = private constant { { ptr, i32, i32, ptr, i64 }, { ptr, i32, i32, ptr, i64 } } { { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.17, i32 4, i32 2, ptr @qopt.data.18, i64 0 }, { ptr, i32, i32, ptr, i64 } { ptr @qopt.data.19, i32 12, i32 2, ptr @qopt.data.20, i64 0 } }, align 8
@qopt.data.23 = private constant {} zeroinitializer, align 8
@qopt.data.24 = private constant [0 x i8] zeroinitializer, align 8
@qopt.data.25 = private constant [834 x i8] c"{\0A  \22version\22: 1,\0A  \22isa\22: \22portable\22,\0A  \22kernels\22: [\0A    {\0A      \22name\22: \22version1.mlir:19:10\22,\0A      \22kind\22: \22matmul\22,\0A      \22ops\22: [\0A        \22qopt.linear\22\0A      ],\0A      \22impl\22: \22i4.dot-i16.portable.stream|tile\22,\0A      \22entry\22: \22main\22\0A    },\0A    {\0A      \22name\22: \22version1.mlir:24:10\22,\0A      \22kind\22: \22matmul\22,\0A      \22ops\22: [\0A        \22qopt.linear\22\0A      ],\0A      \22impl\22: \22e4m3.dot-f32.portable.stream|tile\22,\0A      \22entry\22: \22main\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel0\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    },\0A    {\0A      \22name\22: \22inputs_kernel1\22,\0A      \22kind\22: \22copy\22,\0A      \22ops\22: [],\0A      \22impl\22: \22generated row program, 1 sweep, portable\22,\0A      \22entry\22: \22inputs\22\0A    }\0A  ],\0A  \22rewrites\22: [],\0A  \22fallbacks\22: [],\0A  \22weight_bytes\22: 76\0A}\00", align 1
@qopt.data.26 = private constant { { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr }, { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } } { { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } { ptr @qopt.data, ptr @qopt.data.13, i64 2, i64 2, i64 1, i64 0, ptr @qopt.data.14, ptr @qopt.data.15, ptr @qopt.data.16, ptr @qopt.entry.0 }, { ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr } { ptr @qopt.data, ptr @qopt.data.21, i64 0, i64 2, i64 0, i64 0, ptr @qopt.data.22, ptr @qopt.data.23, ptr @qopt.data.24, ptr @qopt.entry.1 } }, align 8
@qopt.data.27 = private constant { ptr, ptr, ptr } { ptr @qopt.data.1, ptr @qopt.data.2, ptr @qopt.data.3 }, align 8

declare i32 @qopt_linear_run(ptr)

declare i32 @qopt_locate_failure(i32, ptr)

declare void @qopt_parallel_for(i64, i64, ptr, ptr)

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.0.stage0(ptr %0, ptr %1, ptr %2, ptr %3) #0 {
  %5 = alloca i64, i64 29, align 64
  %6 = alloca i64, i64 4, align 64
  %7 = alloca i64, i64 29, align 64
  %8 = alloca i64, i64 4, align 64
  %9 = alloca i64, i64 3, align 64
  %10 = alloca i64, i64 1, align 64
  %11 = getelementptr i64, ptr %0, i64 0
  %12 = load ptr, ptr %11, align 1
  %13 = getelementptr i64, ptr %12, i64 5
  %14 = load ptr, ptr %13, align 1
  %15 = getelementptr i64, ptr %2, i64 0
  %16 = load i64, ptr %15, align 1
  %17 = getelementptr i64, ptr %10, i64 0
  store i64 0, ptr %17, align 1
  %18 = getelementptr i64, ptr %9, i64 0
  store i64 0, ptr %18, align 1
  %19 = getelementptr i64, ptr %9, i64 1
  store i64 0, ptr %19, align 1
  %20 = getelementptr i64, ptr %9, i64 2
  store i64 0, ptr %20, align 1
  %21 = load i32, ptr %10, align 1
  %22 = icmp eq i32 %21, 0
  br i1 %22, label %23, label %67

23:                                               ; preds = %4
  %24 = getelementptr i64, ptr %1, i64 0
  %25 = load ptr, ptr %24, align 1
  %26 = getelementptr i64, ptr %1, i64 1
  %27 = load ptr, ptr %26, align 1
  %28 = getelementptr i64, ptr %14, i64 0
  %29 = load ptr, ptr %28, align 1
  %30 = getelementptr i64, ptr %1, i64 2
  %31 = load ptr, ptr %30, align 1
  %32 = getelementptr i64, ptr %8, i64 0
  store i64 0, ptr %32, align 1
  %33 = getelementptr i64, ptr %8, i64 1
  store i64 2, ptr %33, align 1
  %34 = getelementptr i64, ptr %8, i64 2
  store i64 0, ptr %34, align 1
  %35 = getelementptr i64, ptr %8, i64 3
  store ptr %31, ptr %35, align 1
  %36 = getelementptr i64, ptr %7, i64 0
  store i64 2, ptr %36, align 1
  %37 = getelementptr i64, ptr %7, i64 1
  store i64 16, ptr %37, align 1
  %38 = getelementptr i64, ptr %7, i64 2
  store i64 4, ptr %38, align 1
  %39 = getelementptr i64, ptr %7, i64 3
  store i64 12, ptr %39, align 1
  %40 = getelementptr i64, ptr %7, i64 4
  store i64 1, ptr %40, align 1
  %41 = getelementptr i64, ptr %7, i64 5
  store i64 0, ptr %41, align 1
  %42 = getelementptr i64, ptr %7, i64 6
  store i64 0, ptr %42, align 1
  %43 = getelementptr i64, ptr %7, i64 7
  store i64 2, ptr %43, align 1
  %44 = getelementptr i64, ptr %7, i64 8
  store i64 12, ptr %44, align 1
  %45 = getelementptr i64, ptr %7, i64 9
  store i64 1, ptr %45, align 1
  %46 = getelementptr i64, ptr %7, i64 10
  store i64 8, ptr %46, align 1
  %47 = getelementptr i64, ptr %7, i64 11
  store i64 0, ptr %47, align 1
  %48 = getelementptr i64, ptr %7, i64 12
  store i64 12, ptr %48, align 1
  %49 = getelementptr i64, ptr %7, i64 13
  store i64 %16, ptr %49, align 1
  %50 = getelementptr i64, ptr %7, i64 14
  store ptr %25, ptr %50, align 1
  %51 = getelementptr i64, ptr %7, i64 15
  store i64 16, ptr %51, align 1
  %52 = getelementptr i64, ptr %7, i64 16
  store i64 1, ptr %52, align 1
  %53 = getelementptr i64, ptr %7, i64 17
  store ptr %27, ptr %53, align 1
  %54 = getelementptr i64, ptr %7, i64 18
  store i64 0, ptr %54, align 1
  %55 = getelementptr i64, ptr %7, i64 19
  store i64 0, ptr %55, align 1
  %56 = getelementptr i64, ptr %7, i64 20
  store i64 0, ptr %56, align 1
  %57 = getelementptr i64, ptr %7, i64 21
  store i64 0, ptr %57, align 1
  %58 = getelementptr i64, ptr %7, i64 22
  store i64 0, ptr %58, align 1
  %59 = getelementptr i64, ptr %7, i64 23
  store i64 0, ptr %59, align 1
  %60 = getelementptr i64, ptr %7, i64 24
  store ptr %29, ptr %60, align 1
  %61 = getelementptr i64, ptr %7, i64 25
  store i64 1, ptr %61, align 1
  %62 = getelementptr i64, ptr %7, i64 26
  store ptr %8, ptr %62, align 1
  %63 = getelementptr i64, ptr %7, i64 27
  store i64 0, ptr %63, align 1
  %64 = getelementptr i64, ptr %7, i64 28
  store i64 0, ptr %64, align 1
  %65 = call i32 @qopt_linear_run(ptr %7)
  %66 = call i32 @qopt_locate_failure(i32 %65, ptr @qopt.text.0)
  store i32 %66, ptr %10, align 1
  br label %67

67:                                               ; preds = %23, %4
  %68 = load i32, ptr %10, align 1
  %69 = icmp eq i32 %68, 0
  br i1 %69, label %70, label %112

70:                                               ; preds = %67
  %71 = getelementptr i64, ptr %1, i64 2
  %72 = load ptr, ptr %71, align 1
  %73 = getelementptr i64, ptr %14, i64 1
  %74 = load ptr, ptr %73, align 1
  %75 = getelementptr i64, ptr %1, i64 3
  %76 = load ptr, ptr %75, align 1
  %77 = getelementptr i64, ptr %6, i64 0
  store i64 0, ptr %77, align 1
  %78 = getelementptr i64, ptr %6, i64 1
  store i64 2, ptr %78, align 1
  %79 = getelementptr i64, ptr %6, i64 2
  store i64 0, ptr %79, align 1
  %80 = getelementptr i64, ptr %6, i64 3
  store ptr %76, ptr %80, align 1
  %81 = getelementptr i64, ptr %5, i64 0
  store i64 2, ptr %81, align 1
  %82 = getelementptr i64, ptr %5, i64 1
  store i64 2, ptr %82, align 1
  %83 = getelementptr i64, ptr %5, i64 2
  store i64 12, ptr %83, align 1
  %84 = getelementptr i64, ptr %5, i64 3
  store i64 0, ptr %84, align 1
  %85 = getelementptr i64, ptr %5, i64 4
  store i64 0, ptr %85, align 1
  %86 = getelementptr i64, ptr %5, i64 5
  store i64 0, ptr %86, align 1
  %87 = getelementptr i64, ptr %5, i64 6
  store i64 0, ptr %87, align 1
  %88 = getelementptr i64, ptr %5, i64 7
  store i64 14, ptr %88, align 1
  %89 = getelementptr i64, ptr %5, i64 8
  store i64 12, ptr %89, align 1
  %90 = getelementptr i64, ptr %5, i64 9
  store i64 0, ptr %90, align 1
  %91 = getelementptr i64, ptr %5, i64 10
  store i64 0, ptr %91, align 1
  %92 = getelementptr i64, ptr %5, i64 11
  store i64 0, ptr %92, align 1
  %93 = getelementptr i64, ptr %5, i64 12
  store i64 12, ptr %93, align 1
  %94 = getelementptr i64, ptr %5, i64 13
  store i64 %16, ptr %94, align 1
  %95 = getelementptr i64, ptr %5, i64 14
  store ptr %72, ptr %95, align 1
  %96 = getelementptr i64, ptr %5, i64 15
  store i64 2, ptr %96, align 1
  %97 = getelementptr i64, ptr %5, i64 16
  store i64 1, ptr %97, align 1
  %98 = getelementptr i64, ptr %5, i64 17
  store i64 0, ptr %98, align 1
  %99 = getelementptr i64, ptr %5, i64 18
  store i64 0, ptr %99, align 1
  %100 = getelementptr i64, ptr %5, i64 19
  store i64 0, ptr %100, align 1
  %101 = getelementptr i64, ptr %5, i64 20
  store i64 0, ptr %101, align 1
  %102 = getelementptr i64, ptr %5, i64 21
  store i64 0, ptr %102, align 1
  %103 = getelementptr i64, ptr %5, i64 22
  store i64 0, ptr %103, align 1
  %104 = getelementptr i64, ptr %5, i64 23
  store i64 0, ptr %104, align 1
  %105 = getelementptr i64, ptr %5, i64 24
  store ptr %74, ptr %105, align 1
  %106 = getelementptr i64, ptr %5, i64 25
  store i64 1, ptr %106, align 1
  %107 = getelementptr i64, ptr %5, i64 26
  store ptr %6, ptr %107, align 1
  %108 = getelementptr i64, ptr %5, i64 27
  store i64 0, ptr %108, align 1
  %109 = getelementptr i64, ptr %5, i64 28
  store i64 0, ptr %109, align 1
  %110 = call i32 @qopt_linear_run(ptr %5)
  %111 = call i32 @qopt_locate_failure(i32 %110, ptr @qopt.text.1)
  store i32 %111, ptr %10, align 1
  br label %112

112:                                              ; preds = %70, %67
  %113 = load i32, ptr %10, align 1
  ret i32 %113
}

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.0(ptr %0, ptr %1, ptr %2) #0 {
  %4 = alloca i64, i64 1, align 64
  %5 = alloca i64, i64 1, align 64
  %6 = getelementptr i64, ptr %0, i64 0
  %7 = load ptr, ptr %6, align 1
  %8 = getelementptr i64, ptr %7, i64 5
  %9 = load ptr, ptr %8, align 1
  %10 = getelementptr i64, ptr %2, i64 0
  %11 = load i64, ptr %10, align 1
  %12 = getelementptr i64, ptr %5, i64 0
  store i64 0, ptr %12, align 1
  %13 = getelementptr i64, ptr %4, i64 0
  store i64 0, ptr %13, align 1
  %14 = load i32, ptr %5, align 1
  %15 = icmp eq i32 %14, 0
  br i1 %15, label %16, label %18

16:                                               ; preds = %3
  %17 = call i32 @qopt.entry.0.stage0(ptr %0, ptr %1, ptr %2, ptr %4)
  store i32 %17, ptr %5, align 1
  br label %18

18:                                               ; preds = %16, %3
  %19 = load i32, ptr %5, align 1
  ret i32 %19
}

; Function Attrs: noinline nounwind optnone
define internal i32 @qopt.entry.1.stage0(ptr %0, ptr %1, ptr %2, ptr %3) #0 {
  %5 = alloca i64, i64 2, align 64
  %6 = alloca i64, i64 3, align 64
  %7 = alloca i64, i64 3, align 64
  %8 = alloca i64, i64 1, align 64
  %9 = getelementptr i64, ptr %0, i64 0
  %10 = load ptr, ptr %9, align 1
  %11 = getelementptr i64, ptr %10, i64 5
  %12 = load ptr, ptr %11, align 1
  %13 = getelementptr i64, ptr %8, i64 0
  store i64 0, ptr %13, align 1
  %14 = getelementptr i64, ptr %7, i64 0
  store i64 0, ptr %14, align 1
  %15 = getelementptr i64, ptr %7, i64 1
  store i64 0, ptr %15, align 1
  %16 = getelementptr i64, ptr %7, i64 2
  store i64 0, ptr %16, align 1
  %17 = load i32, ptr %8, align 1
  %18 = icmp eq i32 %17, 0
  br i1 %18, label %19, label %27

19:                                               ; preds = %4
  %20 = getelementptr i64, ptr %12, i64 2
  %21 = load ptr, ptr %20, align 1
  %22 = getelementptr i64, ptr %1, i64 0
  %23 = load ptr, ptr %22, align 1
  %24 = getelementptr i64, ptr %6, i64 0
  store ptr %21, ptr %24, align 1
  %25 = getelementptr i64, ptr %6, i64 1
  store ptr %23, ptr %25, align 1
  %26 = getelementptr i64, ptr %6, i64 2
  store ptr %7, ptr %26, align 1
  call void @qopt_parallel_for(i64 1, i64 8334, ptr @inputs_kernel0.task, ptr %6)
  br label %27

27:                                               ; preds = %19, %4
  %28 = load i32, ptr %8, align 1
  %29 = icmp eq i32 %28, 0
  br i1 %29, label %30, label %35

30:                                               ; preds = %27
  %31 = getelementptr i64, ptr %1, i64 1
  %32 = load ptr, ptr %31, align 1
  %33 = getelementptr i64, ptr %5, i64 0
  store ptr %32, ptr %33, align 1
  %34 = getelementptr i64, ptr %5, i64 1
  store ptr %7, ptr %34, align 1
  call void @qopt_parallel_for(i64 1, i64 133334, ptr @inputs_kernel1.task, ptr %5)
  br label %35

35:                                               ; preds = %30, %27
  %36 = load i32, ptr %8, align 1
  ret i32 %36
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel0.rows(ptr noalias %0, ptr noalias %1, ptr noalias %2, i64 %3, i64 %4) #1 {
  %6 = load <16 x i8>, ptr %0, align 1
  store <16 x i8> %6, ptr %1, align 1
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel0.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = getelementptr i8, ptr %0, i64 16
  %8 = load ptr, ptr %7, align 1
  %9 = shl i64 %2, 4
  %10 = shl i64 %1, 4
  %11 = call i64 @llvm.smin.i64(i64 %9, i64 16)
  call void @inputs_kernel0.rows(ptr %4, ptr %6, ptr %8, i64 %10, i64 %11)
  ret void
}

; Function Attrs: noinline nounwind
define internal void @inputs_kernel1.rows(ptr noalias %0, ptr noalias %1, i64 %2, i64 %3) #1 {
  store <1 x float> splat (float 2.000000e+00), ptr %0, align 1
  ret void
}

; Function Attrs: nounwind
define internal void @inputs_kernel1.task(ptr %0, i64 %1, i64 %2) #2 {
  %4 = load ptr, ptr %0, align 1
  %5 = getelementptr i8, ptr %0, i64 8
  %6 = load ptr, ptr %5, align 1
  %7 = call i64 @llvm.smin.i64(i64 %2, i64 1)
  call void @inputs_kernel1.rows(ptr %4, ptr %6, i64 %1, i64 %7)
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

define ptr @version1_module() {
  ret ptr @qopt.data
}

define weak ptr @qopt_library_module() {
  ret ptr @qopt.data
}

attributes #0 = { noinline nounwind optnone "tune-cpu"="generic" }
attributes #1 = { noinline nounwind "tune-cpu"="generic" }
attributes #2 = { nounwind "tune-cpu"="generic" }
attributes #3 = { nocallback nocreateundeforpoison nofree nosync nounwind speculatable willreturn memory(none) }

!llvm.module.flags = !{!0}

!0 = !{i32 2, !"Debug Info Version", i32 3}
