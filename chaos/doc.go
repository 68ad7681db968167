// Package chaos holds the tests that break real hermod processes while clients use them, and then check what the
// clients saw.
//
// An ordinary go test has each fault but the floods. make chaos picks them at random for minutes, in all modes at
// once; the Makefile has its settings. The modes are default, data, cluster, nats, links and memory. The tests
// need Linux, where all of 127.0.0.0/8 is loopback.
//
// A full disk needs the right to mount one. A slow disk needs the right to trace a process, and strace, which make
// installs where it may run apt-get. A mode in which a fault could not be caused is reported as skipped, with the
// reason, and fails with CI=true.
//
// # What must always hold
//
// Every answered message must reach every subscriber once and in order, or be covered by a lost that a fault
// explains. Every answered job must be finished and must stay out of the dead queue. Unless a fault destroyed
// stored jobs, a key makes only one job, and a job whose ack got ok never comes again.
//
// Values and revocations are checked under the same faults. Only a restored copy or a restart with --memory
// excuses a loss, and a copy must still have all that was answered before it was made.
//
//   - Watchers on every node, of which half are slow and half move between nodes with their positions. None gets
//     an older value after a newer. Each list has every set that was answered before the subscription. All end
//     with exactly the values of every node.
//   - Writers that set and delete their own topics, each time with if and the id of their last write. None gets
//     conflict, so no answered write is lost.
//   - Three clients that race to raise a counter with if, on any nodes. Exactly one set wins each step.
//   - An operator who revokes a token before each fault, and while a node is away. Every node refuses all of those
//     tokens at the end.
//
// Six members join, update, leave and move among the nodes throughout, and watch each other. Whenever they pause,
// each must come to see exactly those that are there.
//
// Three callers make calls and cancel some at any step, while the connections of their workers break at any step.
// Each call that was answered must have one end, which a second reading agrees with. Its parts must come once and
// in order, or after a lost. In a test of its own, every node is restarted under 100 jobs with a hold, and none
// may run again.
//
// Every run has three named logs, of which one retains nothing, and one fault changes their list.
//
// # Faults with checks of their own
//
//   - Nodes are killed, frozen or restarted, and links break. The other nodes go on. In the default mode a restart
//     gives lost and loses no job.
//   - A broker with --memory restarts. Every watcher that has values is told reset.
//   - 32 MiB of values are set while the slow watchers read nothing. Those watchers catch up.
//   - A node is cut off. It fails /readyz, and closes its subscribers with 1013.
//   - An older copy is restored, or a stream is deleted. Every subscriber is told, if messages went.
//   - Each disk of a cluster in turn takes 50, 200 or 400 ms to sync. The other nodes answer within a second; a starved
//     machine is allowed a tenth of the fault's time. The slow node does so too, or fails /readyz.
//   - A link slows to 512 KiB a second, behind a burst of 24 MiB. The edge fails /readyz, and keeps its link.
//   - A disk fills. The node fails /readyz, and a cluster goes on. In the default mode only jobs are refused, and
//     only until there is room.
//   - Keyed sends are repeated after a flood of bytes or of a million messages, and after a restart. Every node
//     answers with the first id, and a subscriber that resumes gets no repeat.
//   - A job crashes its worker, which has prefetched three others. Only that job is dead.
//   - A queue's only worker takes 100 jobs and drops its connection, ten times. At most one job is dead for every
//     five drops, since a drop counts against one suspect.
package chaos
