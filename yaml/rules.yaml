# yaml-language-server: $schema=schemas/rules.schema.json
# Everything that can go wrong. Ids and names are stable.
#
# `generate` is what repairs a fault. `traits` is all else that the commands know of a rule:
#   missing-fake, wrong-fake  the column of `audit`'s table that counts it
#   minor        the fake's sizes and dtypes are right in spite of it
#   specialises  its detail names the sizes that become constants
#   refuses      any entry would make a program wrong, so the op gets none
#   blind        the kernel did not run, so a write may be hidden
#   traced       tracing reports it, at the line that has it
#   branch       the model's own branch on data, which `--assume` can settle
#   provable     it does not keep `fix` from running its proof
#   last-resort  it is reported only if nothing more exact explains the failure
#   harm         the generated package must not be used
#   whole        only tracing shows that the function must be an op, so the spec must remember it
#   movable      moving its lines into a function of their own may repair it
#   scan-only    `fix` leaves it out
version: 1
rules:
  # Fakes
  - id: FG101
    name: missing-fake-kernel
    level: error
    failure: MISSING_FAKE_KERNEL
    generate: [fake, guard]
    traits: [missing-fake]
    summary: An op has no fake kernel.
    message: "{op} has no fake kernel"
    next_step: Run `fakegen fix` to infer one, or write the op's rule in a spec.
    help: >-
      Tracing runs on tensors that have sizes but no data, so it needs a fake kernel to tell it the
      sizes, dtype and strides of the op's results. Without one, export and compile stop at the op.
      `fakegen fix` infers the rule from the real kernel and generates the fake.
    example: |
      @torch.library.custom_op("lib::pad", mutates_args=())
      def pad(x: Tensor) -> Tensor: ...    # and no pad.register_fake

  - id: FG102
    name: mismatched-fake-kernel
    level: error
    failure: MISMATCHED_FAKE_KERNEL
    generate: [fake, guard]
    traits: [wrong-fake]
    summary: A fake kernel disagrees with the real one.
    message: "the fake kernel of {op} disagrees with the real one: {detail}"
    next_step: Correct the fake, or have `fakegen fix` or `audit --write` write a rule for it.
    help: >-
      The compiler believes the fake. It lays out buffers, folds sizes and drops casts on its word,
      so a wrong size, dtype, stride, device or alias gives a crash or a silently wrong program.
      Correct the fake, or let `fakegen fix` replace it with an inferred rule.
    example: |
      pad.register_fake(lambda x: torch.empty_like(x))    # the kernel adds rows

  - id: FG103
    name: fake-kernel-raises
    level: error
    generate: [fake, guard]
    traits: [wrong-fake]
    summary: A fake kernel raises on a call that the real one accepts.
    message: "the fake kernel of {op} raises: {detail}"
    next_step: Correct the fake, or have `fakegen fix` or `audit --write` write a rule for it.
    help: >-
      Tracing stops where the fake raises. Common causes are a fake that reads data, and one that
      lacks the schema's defaults: the dispatcher drops trailing arguments that equal them.
      Correct the fake, or let `fakegen fix` replace it.
    example: |
      # gate(Tensor x, float limit=7.0)
      gate.register_fake(lambda x, limit: torch.empty_like(x))    # `limit` needs its default

  - id: FG104
    name: fake-pins-size
    level: error
    generate: [fake, guard]
    traits: [wrong-fake, minor, specialises]
    summary: A fake kernel turns a symbolic size into a constant.
    message: "the fake kernel of {op} specialises {detail}"
    next_step: Use `x.shape[0]` for `len(x)` and drop `int(...)`, or run `fakegen fix`.
    help: >-
      `len(x)`, `int(size)` and `range(size)` need a number, so they fix a dynamic size at the
      example's value. Export then rejects `dynamic_shapes`, and compile recompiles for each size.
      Compute with the sizes as they are, using `torch.sym_min` and `torch.sym_max`.
    example: |
      route.register_fake(lambda x: x.new_empty(len(x), 2))    # write x.shape[0]

  # Ops that cannot take a fake
  - id: FG201
    name: catch-all-reads-data
    level: error
    generate: [wrap, fake, guard]
    traits: [wrong-fake]
    summary: A kernel that is registered for every backend reads tensor data.
    message: "{op} is a composite op whose kernel cannot be traced: {detail}"
    next_step: Run `fakegen fix` to make it opaque, or register the kernel for CPU or CUDA only.
    help: >-
      A kernel with no dispatch key is CompositeImplicitAutograd: torch traces through it with fake
      tensors, and never looks for a fake kernel. If it reads data, tracing fails. `fakegen fix`
      generates a wrapper op, an opaque op that calls the original and takes the fake.
    example: |
      TORCH_LIBRARY(lib, m) { m.def("scatter_max", &scatter_max); }    // no dispatch key

  - id: FG202
    name: wrapper-reads-data
    level: error
    generate: [wrap, fake, guard]
    summary: A Python function reads tensor data before it calls an op.
    message: "{function} reads tensor data before it calls {called}"
    next_step: Run `fakegen fix` to make the whole function one opaque op.
    help: >-
      The wrapper takes a number out of a tensor and then branches on it or passes it to the op, so
      a fake for the op alone is not enough. `fakegen fix` makes an opaque op of the wrapper, in
      every module that has imported it.
    example: |
      def knn(x, batch):
          if int(batch.max()) > 0: ...
          return torch.ops.lib.knn(x, pointers)

  - id: FG203
    name: not-an-op
    level: error
    generate: [wrap, fake, guard]
    summary: Tensors leave torch through Triton, pybind, NumPy or ctypes.
    message: "{function} computes outside torch, through {called}, and is not an op"
    next_step: Run `fakegen fix` to make a custom op of it.
    help: >-
      Tracing records only what goes through the dispatcher. A Triton kernel, a pybind function or NumPy
      code gets a tensor with no data, and fails or crashes. `fakegen fix` makes a custom op of the function, or
      of the `autograd.Function` around it, so that its backward is kept.
    example: |
      class SoftRank(torch.autograd.Function):
          @staticmethod
          def forward(ctx, x):
              return extension.isotonic(x)    # bound with pybind

  - id: FG204
    name: undeclared-mutation
    level: error
    generate: [wrap, fake, guard]
    summary: A kernel writes to an argument that its schema calls read-only.
    message: "{op} writes to {detail}, and its schema does not say so"
    next_step: Declare it as `Tensor(a!)`, or run `fakegen fix`.
    help: >-
      The compiler takes the op for a pure function. It removes the call if its result is unused, or
      moves it past readers of the buffer, and the program is silently wrong. Declare the write, or
      let `fakegen fix` generate a wrapper op that does.
    example: |
      store(Tensor cache, Tensor rows) -> ()    # should be Tensor(a!) cache

  - id: FG205
    name: undeclared-alias
    level: error
    generate: [wrap, fake, guard]
    summary: A result shares memory with an argument or another result.
    message: "{op} returns an alias that tracing cannot follow: {detail}"
    next_step: Return a copy, or run `fakegen fix`.
    help: >-
      The compiler reuses a result's buffer as its own, and so overwrites the argument. It also
      cannot functionalise an op that returns the argument it writes. Return a new tensor, or let
      `fakegen fix` generate a wrapper op that does.
    example: |
      def kernel(x): return x.contiguous()    # is `x` itself if that is contiguous

  - id: FG206
    name: size-passed-as-int
    level: error
    generate: [wrap, fake, guard]
    traits: [traced]
    summary: A symbolic size is passed where the schema says `int`.
    message: "{op} takes a dynamic size as {detail}, which its schema calls `int`"
    next_step: Declare it as `SymInt`, or run `fakegen fix`.
    help: >-
      The dispatcher turns a symbolic size into a number before any fake runs, which fixes the size
      at the example's value. Declare the argument as `SymInt`, or let `fakegen fix` generate a wrapper op
      that does.
    example: |
      torch.ops.lib.bucket_sums(x, index, x.shape[0])    # bucket_sums(..., int buckets)

  - id: FG207
    name: lost-gradient
    level: error
    generate: [wrap, fake, guard]
    summary: An op's gradient would be lost or would not trace.
    message: "the gradient of {op} does not survive tracing: {detail}"
    next_step: Register the backward as an op with a fake, or run `fakegen fix`; with --no-grad if nobody trains the model.
    help: >-
      The op's derivative lives inside its kernel, or calls code that cannot be traced. With a plain
      fake, a compiled model trains with no gradient or fails in backward. `fakegen fix` generates a
      wrapper op whose backward runs the original again under autograd.
    example: |
      m.impl("select_rows", torch::kCPU, SelectRows::apply);    // autograd below the CPU key

  - id: FG208
    name: baked-address
    level: error
    traits: [provable]
    summary: An address or a handle would be saved in the graph as a number.
    message: "{op} takes {detail}, which looks like an address"
    next_step: Pass the tensor itself, or look the handle up inside the kernel.
    help: >-
      Export stores an `int` argument as a constant. An address is valid only in this process, so the
      saved program crashes or corrupts memory in another. No fake repairs that: the op's signature
      has to change. If the number is no address, mark the finding `xfail`.
    example: |
      torch.ops.lib.run(x, workspace.data_ptr())

  - id: FG209
    name: unsupported-argument
    level: error
    traits: [movable]
    summary: A function takes or returns a value that no schema can hold.
    message: "{function} cannot become an op: {detail}"
    next_step: Move the tensor work into a function of tensors, numbers, strings and lists of them.
    help: >-
      An op's arguments and results are tensors, numbers, strings, dtypes, devices and lists of
      these. A function that must become an op, and has no caller that could instead, needs a
      signature of that kind.
    example: |
      def smooth(x, options: dict): return torch.from_numpy(filter(x.numpy(), **options))

  - id: FG210
    name: unaligned-result
    level: error
    generate: [wrap, fake, guard]
    traits: [minor]
    summary: A result starts inside its storage, and the fake does not say so.
    message: "{op} returns a tensor that starts inside its storage: {detail}"
    next_step: Return a copy, or run `fakegen fix`.
    help: >-
      Inductor takes a result's alignment from its fake, and its program fails where the real one
      has another offset. Return a new tensor, or let `fakegen fix` generate a wrapper op that does.
    example: |
      def kernel(x): return x.cumsum(0)[1:]

  - id: FG211
    name: hidden-effect
    level: error
    generate: [effect]
    summary: An op has state or an effect that its schema does not show.
    message: "{op} has state or an effect that a compiler would lose: {detail}"
    next_step: Run `fakegen fix` to keep its calls, in order.
    help: >-
      The compiler removes a call that seems to do nothing, and the check, the log line or the
      counter goes with it. It also merges equal calls and repeats one for a backward pass, which is
      wrong for a kernel that draws from NumPy's generator. `fakegen fix` keeps each call, in order.
    example: |
      log_statistics(Tensor x) -> ()

  - id: FG212
    name: autocast-dependent
    level: error
    generate: [wrap, fake, guard]
    summary: Autocast reaches inside a kernel, and changes its result's dtype.
    message: "{op} returns another dtype under autocast, which a compiled program turns off"
    next_step: Give the op a rule with `torch.library.register_autocast`, or run `fakegen fix`.
    help: >-
      The ATen ops in a kernel obey the autocast region around the call. Tracing does not see them,
      and a compiled program runs the kernel with autocast off. `fakegen fix` generates a wrapper op that
      takes the region's dtype as an argument, and enters the region again.
    example: |
      def kernel(x): return x.prod(-1)    # float32 under autocast, whatever `x` is

  - id: FG213
    name: unsteady-result
    level: error
    generate: [wrap, fake, guard]
    summary: A result's rank or layout depends on a size that the data decides.
    message: "the rank or layout of a result of {op} depends on a size that tracing cannot know"
    next_step: Return one rank and layout for all sizes, or run `fakegen fix`.
    help: >-
      A traced program has one rank and layout for each tensor. `fakegen fix` generates a wrapper op that
      makes results contiguous, and gives an empty result the rank that the others have.
    example: |
      return x[:, columns] if columns.numel() else x.new_empty(0)    # `columns` is from nonzero()

  - id: FG214
    name: no-visible-effect
    level: warning
    traits: [blind]
    summary: An op whose kernel did not run returns nothing and declares no write.
    message: "{op} returns nothing and declares no write, so tracing would drop it"
    next_step: Declare its writes with `Tensor(a!)`, in its schema or its entry's `wrap.schema`.
    help: >-
      The op was not called, or its kernel was only simulated, so a hidden write cannot be told from an
      effect outside torch. A compiler removes the call in either case.
    example: |
      release(int handle) -> ()

  - id: FG215
    name: odd-call-differs
    level: warning
    summary: A fake differs from its kernel only on a call that may not be valid.
    message: "the fake kernel of {op} disagrees with the real one on an odd call: {detail}"
    next_step: If the call is valid, correct the fake. If not, make the kernel reject it.
    help: >-
      `fakegen audit` makes up its calls, and a kernel that checks little accepts some that nobody
      makes, such as a negative count or a stray broadcast. This fake differs only on such calls.
      To settle it, give `--calls` the calls of your tests.
    example: |
      unpack(Tensor codes, int bits) -> Tensor    # the kernel accepts bits=-6

  - id: FG216
    name: depends-on-device
    level: warning
    summary: An op's results differ on another device.
    message: "the results of {op} change with the device: {detail}"
    next_step: Write a fake that asks the device as the kernel does, or a rule with `dynamic()`.
    help: >-
      With `--simulate-cuda`, the accepted probes are repeated on a smaller device, where Triton's
      autotuner also picks another config, and on the CPU if a fake is to be replaced. A rule has no word
      for the device, so none is inferred. An existing fake was checked only on the first device.
    example: |
      x.new_empty(at::cuda::getCurrentDeviceProperties()->multiProcessorCount)

  - id: FG217
    name: shared-result
    level: error
    generate: [wrap, fake, guard]
    summary: A kernel keeps the memory of a result, as in a cache or a reused buffer.
    message: "{op} {detail}, which a compiler may overwrite"
    next_step: Return a copy, or run `fakegen fix`.
    help: >-
      Inductor takes each result for its own, and writes later values into it. The next call, compiled
      or eager, then gets those in place of the cached ones. `fakegen fix` generates a wrapper op
      that returns a copy.
    example: |
      @functools.cache
      def window(n): return torch.hann_window(n)    # and the kernel returns window(len(x))

  - id: FG218
    name: untagged-random
    level: error
    generate: [wrap, fake, guard]
    summary: A kernel draws from torch's generator, and has no tag that says so.
    message: "{op} draws random numbers, and lacks the tag `nondeterministic_seeded`"
    next_step: Give the op `torch.Tag.nondeterministic_seeded`, or run `fakegen fix`.
    help: >-
      The compiler runs a checkpointed op again for the backward pass, and restores the generator
      only for an op that has the tag. Without it the gradient belongs to other random numbers.
      `fakegen fix` generates a wrapper op whose calls are neither merged nor drawn anew.
    example: |
      def keep_mask(x, rate): return torch.rand(x.shape) >= rate

  - id: FG219
    name: wrong-layout-tag
    level: error
    generate: [wrap, fake, guard]
    summary: An op's tag lets a compiler change a layout that the kernel depends on.
    message: "{op} has the tag `{detail}`, but its results change with its arguments' strides"
    next_step: Give the op `torch.Tag.needs_exact_strides`, or run `fakegen fix`.
    help: >-
      Inductor copies an argument into the layout that the op's tag asks for or allows. A kernel that
      reads memory in its own order then computes other values. `fakegen fix` generates a wrapper op
      that gets the strides of the eager call.
    example: |
      tags=[torch.Tag.needs_contiguous_strides]    # and the kernel wants a column-major weight

  - id: FG220
    name: resized-argument
    level: error
    traits: [refuses]
    summary: A kernel changes the sizes or strides of an argument.
    message: "{op} resizes {detail}, which no trace can follow"
    next_step: Pass a tensor that already has its final size, or make the op return a new one.
    help: >-
      A trace knows that a written argument gets new values, and keeps its old sizes. All that uses
      the argument afterwards is then compiled for the wrong shape, so no entry is written.
    example: |
      out = x.new_empty(0); torch.ops.lib.peaks(x, out)    # the kernel calls out.resize_(...)

  - id: FG221
    name: unused-write
    level: warning
    summary: A schema declares a write that no call made.
    message: "{op} declares a write to {detail}, which no call has made"
    next_step: If the kernel never writes there, remove the `(a!)` from its schema or its entry's `wrap.schema`.
    help: >-
      A compiler copies each argument that is declared as written, which costs time and fails for
      some dtypes. The declaration is not removed for you: a write that only rare inputs cause would
      then be lost without a word.
    example: |
      @torch.library.custom_op("lib::product", mutates_args="unknown")

  - id: FG222
    name: write-through-alias
    level: error
    traits: [refuses]
    summary: A result is a view of an argument, and a copy of it would lose a write.
    message: "{op} returns a view of {detail}"
    next_step: Clone the result before the write. Or run `fakegen fix`, which sees whether the write matters.
    help: >-
      A traced op cannot return a view, so its wrapper op returns a copy, and a write to one of the
      two no longer reaches the other. `record` and `audit` have no graph in which to look for such a
      write, so they write no entry where one is likely.
    example: |
      torch.ops.lib.head(y, 2).zero_()    # head(Tensor(a) x, int n) -> Tensor(a)

  - id: FG223
    name: not-shown-pure
    level: warning
    generate: [effect]
    summary: An op could not be called again, so it may have state.
    message: "{op} may have state or an effect, which could not be checked: {detail}"
    next_step: If equal calls give equal results and change nothing, remove this flag from its entry.
    help: >-
      With a fake, a compiler may merge, drop or repeat an op's calls. Where no check has shown that
      this is safe, the entry keeps each call, in order.
    example: |
      all_reduce(Tensor x, str group_name) -> Tensor    # it is never called twice

  - id: FG224
    name: backward-writes
    level: error
    generate: [wrap, fake, guard]
    summary: A backward writes to its saved inputs, or to the gradient that it is given.
    message: "the backward of {function} writes to {detail}"
    next_step: Write the gradients to new tensors, or run `fakegen fix`.
    help: >-
      Such a backward saves memory in eager code. A compiler takes it for a pure function, and may
      read the overwritten tensor afterwards. `fakegen fix` generates a backward op that works on copies.
    example: |
      a, b = ctx.saved_tensors
      _backward_kernel[grid](grad, a, b)    # stores the gradients in `a` and `b`

  - id: FG225
    name: unregistered-launcher
    level: note
    summary: A function launches a Triton kernel, and no op reaches it.
    message: "{function} launches {called}, and is not an op"
    next_step: Make ops of these with `fakegen record` on the library's tests, or `fakegen fix` on a model.
    help: >-
      Non-strict export fails at the launch, and strict export loses the backward. `fakegen audit`
      finds launchers in the source, and cannot make up calls of a function that has no schema.
      `record` and `fix` take the schema from real calls. With no GPU, add `--simulate-cuda`.
    example: |
      def swiglu(a, b):
          _swiglu_kernel[grid](a, b, out := torch.empty_like(a))

  - id: FG226
    name: branches-on-data
    level: error
    generate: [wrap, fake, guard]
    traits: [whole]
    summary: A library's function, or one that leads to a custom op, branches on data.
    message: "{function} needs a value that only the data can give, in it or in what it calls"
    next_step: Run `fakegen fix` to make the whole function one opaque op.
    help: >-
      A trace follows one side of each branch, and a size that the data decides has no value there.
      As one op, the function holds both sides, and its rule says which of its sizes are dynamic.
    example: |
      def suppress(boxes):
          if boxes.numel() == 0: return boxes.new_empty(0, dtype=torch.int64)
          return torch.ops.lib.nms(boxes)

  # What the model assumes
  - id: FG301
    name: data-dependent-expression
    level: error
    failure: DATA_DEPENDENT_ERROR
    generate: [fake, guard]
    traits: [traced, branch]
    summary: The model branches on a value that only the data can give.
    message: "tracing cannot decide `{expression}`; the example gives {value}"
    next_step: State it with `torch._check`, or keep both branches with `torch.cond`.
    help: >-
      A size or a number that comes from tensor data has no value while tracing, so Python cannot
      branch on it. If the condition always holds, state it with `torch._check`, which is verified at
      run time. If both outcomes occur, use `torch.cond`. For a size that a custom op makes,
      `fakegen fix --assume` writes the condition into the spec.
    example: |
      kept = x[x > 0]
      if kept.shape[0] > 0: ...    # add torch._check(kept.shape[0] > 0) above

  - id: FG302
    name: constraint-violation
    level: error
    failure: GUARD_ADDED
    summary: The model does not hold for all sizes that `dynamic_shapes` allows.
    message: "{subject} needs `{expression}`, which `dynamic_shapes` does not promise"
    next_step: Narrow `dynamic_shapes`, or change the line that needs the condition.
    help: >-
      Tracing met a branch or an operation that is right only for some sizes. Export refuses to claim
      more than it has traced. Use the corrected `dynamic_shapes` if those sizes are all you need.
    example: |
      if x.shape[0] <= 16: ...    # with Dim("batch"); use Dim("batch", max=16)

  - id: FG303
    name: model-failed
    level: error
    summary: The model raises, hangs or kills its process in eager mode.
    message: "the model {detail}"
    next_step: Make the model run on its example; the findings up to this point still hold.
    help: >-
      A scan starts with a plain eager run, and that did not finish. Ops after this point were not
      seen. If the model is only slow, raise `--timeout`.
    example: |
      example_args = (torch.randn(3, 4),)    # for a model that takes 8 features

  - id: FG304
    name: export-failed
    level: error
    traits: [last-resort]
    summary: Export fails for a reason that no other rule covers.
    message: "export fails: {detail}"
    next_step: Rewrite the line with operations that torch.export can trace.
    help: >-
      With every custom op's fault worked round, `torch.export.export` still raises. The cause is in
      the model's own code, or is a limit of export.
    example: |
      return Result(x)    # a class that is not registered with pytree

  - id: FG305
    name: program-differs
    level: error
    summary: The exported program does not compute what the model does.
    message: "the traced program differs from the eager model: {detail}"
    next_step: Look for state outside tensors, and for writes through an op's aliased result.
    help: >-
      `fakegen fix` ends by running the exported program beside the model. They disagreed, so the
      program is not safe to use although export succeeds.
    example: |
      self.calls += 1; return x * self.calls    # export saves one value of `calls`

  - id: FG306
    name: repair-does-harm
    level: error
    traits: [harm]
    summary: A way to run the model worked before the repair, and does not after it.
    message: "{mode} worked without the generated package, and with it {detail}"
    next_step: Correct or delete the entry of the op that the error names, and run `fakegen fix` again.
    help: >-
      `fakegen fix` runs the model eagerly, through both modes of export and through torch.compile,
      with and without `fullgraph`. Where one fails with the package, it tries that one without.
    example: |
      requires: [x.ndim == 2]    # and only torch.compile's path passes a vector

  # Inference
  - id: FG401
    name: unexplained-op
    level: error
    summary: No rule was found that fits the op's kernel.
    message: "no rule was found for {op}: {detail}"
    next_step: Write `returns` in the op's entry, and check it with `fakegen verify`.
    help: >-
      No short rule agreed with all probes, or the op could not be probed. A wrong fake is worse than
      none, so the entry has no rule and its fake raises.
    example: |
      return x.new_empty(count_primes_below(x.shape[0]))

  - id: FG402
    name: spec-disagrees
    level: error
    summary: An entry that a person wrote or edited disagrees with the kernel.
    message: "the entry for {op} was left as it is, but {detail}"
    next_step: Correct the entry, or delete it so that it is inferred.
    help: >-
      `record` and `fix` never overwrite an entry that lacks `inferred`, or that was edited since it
      was inferred. They report the call on which it is wrong, or what it lacks.
    example: |
      - func: lib::pad(Tensor x) -> Tensor
        returns: torch.empty_like(x)    # the kernel adds rows

  - id: FG403
    name: unused-xfail
    level: warning
    traits: [scan-only]
    summary: An expected failure did not occur.
    message: "this `xfail` matches no finding ({reason})"
    next_step: Remove it from the rules file.
    help: >-
      The fault has been repaired, or the rule or op glob is misspelt. A stale `xfail` would hide the
      fault if it came back.
    example: |
      - {name: missing-fake-kernel, op: "lib::old_*", xfail: not ported yet}

  - id: FG404
    name: op-not-probed
    level: warning
    summary: A fake was held only to the calls that were seen.
    message: "{op} was not probed, so nothing is known of it for other inputs: {detail}"
    next_step: "Remove the cause, or give the op `probe: false` in a spec."
    help: >-
      Probes count only if the worker process repeats the program's own calls. It cannot if the
      kernel depends on state outside its arguments. For a kernel that uses a GPU or the program's
      threads, the worker is a new process, so the op should be defined by importing a module.
    example: |
      ops.BLOCK = 128    # set by the program, and read by the kernel

  - id: FG405
    name: op-not-examined
    level: error
    summary: Examining an op failed.
    message: "{op} was not examined: {detail}"
    next_step: "Give the op `probe: false` in a spec, and report this as a bug."
    help: >-
      The process that examined the op died or failed. Nothing is known of its fake. The other ops
      were examined as usual.
    example: |
      kill -9 PID    # of the job, as the system does when memory runs out

  - id: FG406
    name: op-not-simulated
    level: error
    summary: An op needs a part of CUDA that is not simulated.
    message: "{op} was not examined: {detail}"
    next_step: Examine it on a GPU. If its runtime is static, link it with `-cudart shared`.
    help: >-
      `--simulate-cuda` stands in for the shared CUDA runtime and for cuBLAS's products. It cannot see
      the launches and copies of a static runtime, nor those of cuDNN, cuFFT, cuSOLVER or cuSPARSE.
    example: |
      nvcc -shared ops.cu    # links the runtime statically

  - id: FG407
    name: check-not-run
    level: error
    summary: A step of the proof could not be run.
    message: "{mode} was not checked: {detail}"
    next_step: If it ran out of time, raise `--timeout`. Otherwise report this as a bug.
    help: >-
      The job for this step failed in this tool's own code, or did not finish. That says nothing of
      the model, so the repair is not proven.
    example: |
      fakegen fix model.py --timeout 1 ...    # for a model that takes a minute to compile

  - id: FG408
    name: entry-replaced
    level: warning
    summary: An inferred entry that has no digest was replaced.
    message: "the entry for {op} was replaced, and has no digest to show whether it had been edited"
    next_step: If you had corrected it, make the correction again. From then on the entry is left alone.
    help: >-
      The `digest` in `inferred` tells an entry that a person has edited from one that is as the tool
      wrote it. Without one, the entry is taken to be the tool's, and its old text is shown.
    example: |
      inferred: {probes: 1695, device: cpu}    # and the kernel has changed since

  # ONNX
  - id: FG409
    name: reference-differs
    level: error
    summary: An entry's `reference` does not compute what its op does.
    message: "the reference of {op} differs from its kernel: {detail}"
    next_step: Correct the reference, or exclude this call with `requires` in the entry.
    help: >-
      `decompose` and `export_onnx` put the reference in the op's place, so the deployed model computes
      whatever the reference does. `verify` and `fix` compare the two on the probes.
    example: |
      def reference(x, times): return x.repeat_interleave(times, 0)    # the kernel concatenates

  - id: FG410
    name: onnx-failed
    level: error
    summary: The repaired model does not convert to ONNX, or gives other results there.
    message: "the ONNX model {detail}"
    next_step: Give the op that is named a `reference`, or rewrite the line with operations that ONNX has.
    help: >-
      `fakegen fix --onnx` converts the exported program, runs `onnx.checker` on it, and compares ONNX
      Runtime with the eager model. One of these failed, so no file was written.
    example: |
      torch.ops.lib.count_calls(x)    # ONNX has no op that keeps state

  - id: FG411
    name: onnx-custom-node
    level: warning
    summary: An op is a custom node of the ONNX model, and a runtime needs a kernel for it.
    message: "{op} is the ONNX node {detail}, which needs a kernel"
    next_step: Register a kernel for the node with your runtime, or name a `reference` in the op's entry.
    help: >-
      The op has no reference in plain torch, so it stays one node, in its library's domain. A plain
      ONNX Runtime cannot load the model, and its values were not compared.
    example: |
      reference: my_model.padded_in_torch

  # Raised by generated code
  - id: FG501
    name: unmet-precondition
    level: error
    summary: A call breaks a condition of the op's rule.
    message: "{detail}"
    next_step: Change the call or, if the kernel accepts it, the op's entry in the spec.
    help: >-
      The fake or its guard was called with arguments that `requires` excludes, or for which the rule
      cannot be computed.
    example: |
      requires: [k > 0]    # and the model calls pool(x, 0)

  - id: FG502
    name: outside-domain
    level: error
    summary: A call is outside what the op's rule has evidence for.
    message: "{detail}"
    next_step: To extend the rule, run `fakegen record` or `fakegen fix` on such a call, or edit its `domain`.
    help: >-
      An inferred rule states the ranks, dtypes, layouts and flags on which it was probed. Elsewhere
      the fake refuses rather than guesses.
    example: |
      domain: [x.dtype == torch.float32]    # and the model passes bfloat16

  - id: FG503
    name: broken-assumption
    level: error
    summary: A data-dependent size breaks a condition in `assume`.
    message: "{detail}"
    next_step: The program was traced for the other outcome; handle this one in the model.
    help: >-
      `assume` lets tracing take one side of a branch on a data-dependent size. These inputs needed
      the other side.
    example: |
      assume: [count > 0]    # and the op kept no rows

  - id: FG504
    name: no-rule
    level: error
    summary: A stub was called.
    message: "{detail}"
    next_step: Fill in `returns` for this op in the spec, and generate again.
    help: >-
      An entry with no `returns`, `cases`, `python` or `cpp` gets a kernel that only raises.
    example: |
      - func: lib::pad(Tensor x) -> Tensor

  - id: FG505
    name: guard-failed
    level: error
    summary: A real result differs from the op's rule at run time.
    message: "{detail}"
    next_step: The rule is wrong for this call; correct it or record the call, and export again.
    help: >-
      The program was built on the rule, so its results cannot be trusted for these inputs. The guard
      stopped it before they were used.
    example: |
      program = fakes.insert_guards(torch.export.export(model, args))

  - id: FG506
    name: schema-drift
    level: error
    summary: An op's schema is not the one in the spec.
    message: "{detail}"
    next_step: The library has changed; update `func` and its rule, and generate again.
    help: >-
      A rule for one signature may be wrong for another, so the generated code refuses to load or run.
    example: |
      func: lib::pad(Tensor x, int n) -> Tensor    # the library now says SymInt n

  # Spec and rules files
  - id: FG601
    name: invalid-yaml
    level: error
    summary: A file is not valid YAML.
    message: "{detail}"
    help: >-
      The file cannot be parsed, or is past a limit of nesting or alias expansion. An expression
      that starts with `[`, `*` or a quote, or has brackets inside a `[...]` list, must be put in
      quotes.
    example: |
      requires: [x.shape[0] > 0]    # write ["x.shape[0] > 0"]

  - id: FG602
    name: unsupported-version
    level: error
    summary: A file has a format version that this release cannot read.
    message: "{detail}"
    help: >-
      A newer file may mean things that this release would misread. Upgrade torch-fakegen.
    example: |
      version: 2

  - id: FG603
    name: unknown-key
    level: error
    summary: A key is not part of the format.
    message: "{detail}"
    help: >-
      A misspelt key would otherwise be ignored, and the rule with it. Use one of the listed keys.
    example: |
      require: [k > 0]

  - id: FG604
    name: duplicate-key
    level: error
    summary: A key or a name is given twice.
    message: "{detail}"
    help: >-
      YAML would keep the last value and silently drop the first. Merge the two, or rename one.
    example: |
      returns: x.new_empty(())
      returns: torch.empty_like(x)

  - id: FG605
    name: missing-key
    level: error
    summary: A required key is absent.
    message: "{detail}"
    help: >-
      A file needs `version`, an op `func`, and a case `returns`. Add the key.
    example: |
      - returns: torch.empty_like(x)

  - id: FG606
    name: duplicate-op
    level: error
    summary: An op has two entries.
    message: "{detail}"
    help: >-
      An op has one fake. Remove one entry, or give each overload its own name.
    example: |
      - func: lib::pad(Tensor x) -> Tensor
      - func: lib::pad(Tensor x, int n) -> Tensor

  - id: FG607
    name: invalid-schema
    level: error
    summary: A schema cannot be parsed.
    message: "{detail}"
    help: >-
      `func` is the dispatcher's schema with its namespace. Copy it from
      `torch.ops.lib.op.default._schema`.
    example: |
      func: lib::pad(Tensor x, int64_t n) -> Tensor

  - id: FG608
    name: invalid-expression
    level: error
    summary: An expression is not in the rule language.
    message: "{detail}"
    help: >-
      Rules are a subset of Python that also compiles to C++. For anything more, name a function of
      your own in `python` or `cpp`.
    example: |
      returns: (lambda: x)()

  - id: FG609
    name: unknown-name
    level: error
    summary: A name is not defined.
    message: "{detail}"
    help: >-
      An expression sees the op's arguments, the names in `let` and the built-ins. An argument that
      is named like a Python keyword gets an underscore, as in `lambda_`.
    example: |
      returns: x.new_empty(weigth.shape)

  - id: FG610
    name: wrong-type
    level: error
    summary: A value has the wrong type.
    message: "{detail}"
    help: >-
      Rules are type-checked before any code is written. An optional argument must be tested with
      `is None` before it is used.
    example: |
      returns: x.shape    # the schema says Tensor

  - id: FG611
    name: wrong-result-count
    level: error
    summary: A rule and its schema have different numbers of results.
    message: "{detail}"
    help: >-
      `returns` is one expression, or a list with one per result, or `[]` for none.
    example: |
      func: lib::split(Tensor x) -> (Tensor, Tensor)
      returns: torch.empty_like(x)

  - id: FG612
    name: limit-exceeded
    level: error
    summary: A file or an expression is too large.
    message: "{detail}"
    help: >-
      The limits are far above real specs, and keep a damaged file from hanging a build. Split the
      expression with `let`.
    example: |
      returns: x.new_empty((99999999999999999999,))
