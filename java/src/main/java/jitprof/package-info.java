/**
 * The Java side of the jitprof profiler: {@link jitprof.Span} names a program's requests, and
 * {@link jitprof.Jmh} profiles JMH benchmarks. Only the latter needs JMH on the class path.
 */
package jitprof;
