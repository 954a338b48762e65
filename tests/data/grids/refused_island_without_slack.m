function mpc = refused_island_without_slack
% Branch 2-3 is open. Buses 3 and 4 carry 27 MW of load and have no path to a slack.
mpc.version = '2';
mpc.baseMVA = 100;
% bus type Pd Qd Gs Bs area Vm Va baseKV zone Vmax Vmin
mpc.bus = [
	1	3	0	0	0	0	1	1	0	132	1	1.1	0.9;
	2	1	32	10	0	0	1	1	0	132	1	1.1	0.9;
	3	1	16	5	0	0	1	1	0	132	1	1.1	0.9;
	4	1	11	4	0	0	1	1	0	132	1	1.1	0.9;
];
% bus Pg Qg Qmax Qmin Vg mBase status Pmax Pmin (11 unused columns)
mpc.gen = [
	1	0	0	300	-300	1.02	100	1	400	0	0	0	0	0	0	0	0	0	0	0	0;
];
% from to r x b rateA rateB rateC tap shift status angmin angmax
mpc.branch = [
	1	2	0.015	0.073	0.02	150	0	0	0	0	1	-360	360;
	2	3	0.02	0.08	0.015	150	0	0	0	0	0	-360	360;
	3	4	0.025	0.09	0.012	150	0	0	0	0	1	-360	360;
];
